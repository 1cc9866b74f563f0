#!/bin/sh
# Runs `mien run camera` through the real picamera2, on libcamera's virtual camera, in a Debian 13 root.
#
#   sudo PYTHON=.venv/bin/python scripts/virtual_camera/run.sh [ROOT]
#
# Needs x86-64 Linux, mmdebstrap, a C compiler, and a checkout whose kernels are built. ROOT is kept and reused.
set -eu

here=$(cd "$(dirname "$0")" && pwd)
checkout=$here/../..
root=${1:-$checkout/.cache/virtual-camera}
python=${PYTHON:-python3}

if [ ! -e "$root/usr/bin/python3" ]; then
    mkdir -p "$root"
    mmdebstrap --variant=extract trixie "$root" "${MIRROR:-http://deb.debian.org/debian}" --include=\
python3,python3-numpy,python3-cffi,python3-tqdm,python3-pil,python3-libcamera,libcamera-ipa,python3-prctl,python3-piexif
fi

# What the packages' install scripts would have done.
for name in bin lib lib64 sbin; do ln -sfn "usr/$name" "$root/$name"; done
ln -sf blas/libblas.so.3 lapack/liblapack.so.3 "$root/usr/lib/x86_64-linux-gnu/"

if [ ! -e "$root/opt/site/picamera2" ]; then
    "$python" -m pip install --quiet --no-deps --no-compile --target "$root/opt/site" --python-version 3.13 \
        picamera2==0.3.38 videodev2 pidng simplejpeg av
fi

rm -rf "$root/opt/mien" "$root/opt/frames"
mkdir -p "$root/opt/mien" "$root/opt/frames" "$root/dev/dma_heap" "$root/usr/share/libcamera/pipeline/virtual"
cp -r "$checkout/runtime/mien" "$checkout/device/mien_device" "$here"/*.py "$root/opt/mien/"
cp "$here/virtual.yaml" "$root/usr/share/libcamera/pipeline/virtual/"
touch "$root/dev/dma_heap/linux,cma"
cc -shared -fPIC -o "$root/opt/dma_heap.so" "$here/dma_heap.c"
"$python" -c '
import sys
from mien.opencv import cv2
from mien.videofile import read_video
for index, (frame, _) in zip(range(4), read_video(sys.argv[1])):
    cv2.imwrite(f"{sys.argv[2]}/{index}.jpg", frame)
' "$checkout/device/mien_device/demo.mp4" "$root/opt/frames"

exec env -i PYTHONPATH=/opt/mien:/opt/site "$(command -v chroot)" "$root" /usr/bin/python3 /opt/mien/check.py
