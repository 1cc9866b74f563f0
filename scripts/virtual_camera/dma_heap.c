// Preloaded in place of the kernel's DMA heap: buffers are plain shared memory, which needs no syncing.

#define _GNU_SOURCE
#include <linux/dma-buf.h>
#include <linux/dma-heap.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

int ioctl(int descriptor, unsigned long request, ...) {
    va_list arguments;
    va_start(arguments, request);
    void *argument = va_arg(arguments, void *);
    va_end(arguments);

    switch ((unsigned)request) {
    case DMA_HEAP_IOCTL_ALLOC: {
        struct dma_heap_allocation_data *allocation = argument;
        int memory = memfd_create("dma_heap", MFD_CLOEXEC);
        allocation->fd = memory;
        return memory < 0 ? -1 : ftruncate(memory, allocation->len);
    }
    case DMA_BUF_IOCTL_SYNC:
    case DMA_BUF_SET_NAME:
        return 0;
    default:
        return syscall(SYS_ioctl, descriptor, request, argument);
    }
}
