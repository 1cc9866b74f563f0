"""One connection to an MQTT broker.

It never reconnects: paho would then resend its unacknowledged messages, however old they are.
"""

import ssl
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from mien import InputError
from mien.errors import require
from mien_device.sinks.mqtt.broker import Broker

CONNECT_TIMEOUT_S = 10.0
KEEPALIVE_S = 30
POLL_INTERVAL_S = 0.1


class Message(NamedTuple):
    topic: str
    payload: bytes
    is_retained: bool


class Connection:
    """Connects on construction, or raises InputError. `on_disconnect` is called on paho's thread."""

    def __init__(
        self, broker: Broker, client_id: str, will: Message, on_disconnect: Callable[[], None]
    ) -> None:
        self.is_open = True
        self._will_topic, self._on_disconnect = will.topic, on_disconnect
        self._response = threading.Event()  # set by CONNACK, UNSUBACK and a disconnection
        self._connect_reason: Any = None
        self._received: dict[str, bytes] = {}
        paho = require("paho.mqtt.client", "mqtt")
        client = paho.Client(paho.CallbackAPIVersion.VERSION2, client_id, reconnect_on_failure=False)
        if broker.user:
            client.username_pw_set(broker.user, broker.password)
        if broker.uses_tls:
            client.tls_set()
        client.will_set(will.topic, will.payload, qos=1, retain=will.is_retained)
        client.on_connect, client.on_disconnect = self._handle_connect, self._handle_disconnect
        client.on_message, client.on_unsubscribe = self._handle_message, lambda *_: self._response.set()
        self._client = client
        self._connect(broker)

    def ping(self) -> bool:
        """Wait for a round trip to the broker. Return False if the connection closes first.

        paho has no public PINGREQ, and an UNSUBSCRIBE without a subscription has no other effect.
        """
        self._response.clear()
        self._client.unsubscribe(self._will_topic)
        return self.is_open and self._response.wait() and self.is_open

    def fetch_retained(self, topic: str) -> bytes | None:
        """Return the retained payload of `topic`, or None if there is none or the broker does not send it."""
        self._response.clear()
        self._client.subscribe(topic)
        self._client.unsubscribe(topic)
        self._response.wait(CONNECT_TIMEOUT_S)
        return self._received.get(topic)

    def publish_messages(self, messages: Iterable[Message]) -> Iterator[None]:
        """Publish with QoS 1, and yield for each acknowledgement in order, until the connection closes."""
        receipts = [
            self._client.publish(message.topic, message.payload, qos=1, retain=message.is_retained)
            for message in messages
        ]
        for receipt in receipts:
            while not receipt.rc and not receipt.is_published() and self.is_open:
                receipt.wait_for_publish(POLL_INTERVAL_S)
            if receipt.rc or not receipt.is_published():
                return
            yield

    def close(self) -> None:
        self._client.disconnect()
        self._client.loop_stop()

    def _connect(self, broker: Broker) -> None:
        try:
            self._client.connect(broker.host, broker.port, keepalive=KEEPALIVE_S)
        except ssl.SSLCertVerificationError as error:
            raise InputError(
                f"{broker} is not trusted ({error.verify_message}); use the name on its certificate, "
                "and set SSL_CERT_FILE for a private certificate authority"
            ) from error
        except OSError as error:
            remedy = "check the host, the port, and whether it uses TLS (mqtts://)"
            raise InputError(f"{broker} cannot be reached: {error.strerror or error}; {remedy}") from error
        self._client.loop_start()
        self._response.wait(CONNECT_TIMEOUT_S)
        if self._connect_reason is None:
            problem = "does not answer as an MQTT broker; check the port, and whether it needs mqtts://"
        elif self._connect_reason.is_failure:
            problem = f"refused the connection ({self._connect_reason}); check the user and the password"
        else:
            return
        self.close()
        raise InputError(f"{broker} {problem}")

    def _handle_connect(self, _client: object, _data: object, _flags: object, reason: Any, _: object) -> None:
        self._connect_reason = reason
        self._response.set()

    def _handle_message(self, _client: object, _data: object, message: Any) -> None:
        self._received[message.topic] = message.payload

    def _handle_disconnect(self, *_: object) -> None:
        self.is_open = False
        self._response.set()
        self._on_disconnect()
