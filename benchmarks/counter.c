/* A plugin for qemu-aarch64 7.2 that keeps two running counts, of all instructions and of NEON ones, in the file
 * named by $MIEN_COUNTS. The emulated program maps that file too, and reads it like a clock. */
#include <fcntl.h>
#include <regex.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>

/* Debian does not ship qemu-plugin.h. */
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*callback)(uint64_t, void *));
void qemu_plugin_register_vcpu_tb_exec_cb(void *block, void (*callback)(unsigned, void *), int flags, void *data);
size_t qemu_plugin_tb_n_insns(const void *block);
void *qemu_plugin_tb_get_insn(const void *block, size_t index);
char *qemu_plugin_insn_disas(const void *instruction);
const int qemu_plugin_version = 1;

static uint64_t *counts;
static regex_t vector_register;

static void count_block(unsigned cpu, void *sizes)
{
    counts[0] += (uintptr_t)sizes >> 16;
    counts[1] += (uintptr_t)sizes & 0xffff;
}

static void measure_block(uint64_t id, void *block)
{
    const size_t size = qemu_plugin_tb_n_insns(block);
    size_t neon = 0;
    for (size_t i = 0; i < size; i++) {
        char *text = qemu_plugin_insn_disas(qemu_plugin_tb_get_insn(block, i));
        neon += !regexec(&vector_register, text, 0, NULL, 0);
        free(text);
    }
    qemu_plugin_register_vcpu_tb_exec_cb(block, count_block, 0, (void *)(size << 16 | neon));
}

int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv)
{
    counts = mmap(NULL, 2 * sizeof *counts, PROT_WRITE, MAP_SHARED, open(getenv("MIEN_COUNTS"), O_RDWR), 0);
    qemu_plugin_register_vcpu_tb_trans_cb(id, measure_block);
    return counts == MAP_FAILED || regcomp(&vector_register, "[ {][vq][0-9]", REG_NOSUB);
}
