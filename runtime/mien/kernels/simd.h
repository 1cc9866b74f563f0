/* What lets one source vectorise for both NEON and AVX2. Include it first. */
#pragma once

/* 32-bit Raspberry Pi OS compiles for ARMv6 by default; every board since the Pi 2 has NEON. */
#if defined(__arm__) && !defined(__ARM_NEON) && !defined(__clang__) && !defined(MIEN_NO_NEON)
#pragma GCC target("arch=armv7-a+neon-vfpv4")
#endif

#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* With GCC, a kernel is compiled for AVX2 and for plain x86-64, and the loader picks one. */
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && !defined(__AVX2__) && \
    !defined(__SANITIZE_ADDRESS__)
#define MIEN_CLONES
#define MIEN_KERNEL __attribute__((target_clones("avx2", "default")))
#else
#define MIEN_KERNEL
#endif

/* Helpers must be inlined to be compiled for their kernel's instruction set. */
#define MIEN_INLINE static inline __attribute__((always_inline))

#ifdef __ARM_NEON
#include <arm_neon.h>
#endif

/* For the few loops that are written in AVX2 intrinsics. Call such a function only if `has_avx2`. */
#ifdef __x86_64__
#include <immintrin.h>
#define MIEN_AVX2 __attribute__((target("avx2")))
MIEN_INLINE int has_avx2(void) { return __builtin_cpu_supports("avx2"); }
#endif

/* A short loop that GCC must not unroll into scalars before it can vectorise it. */
#ifdef __clang__
#define MIEN_EACH_LANE(k, lanes) for (ptrdiff_t k = 0; k < (lanes); k++)
#else
#define MIEN_EACH_LANE(k, lanes) _Pragma("GCC unroll 1") for (ptrdiff_t k = 0; k < (lanes); k++)
#endif

/* Keeps an index in a general register. Without it GCC imitates a gather, lane by lane, which is slower. */
#define MIEN_SCALAR(index) __asm__("" : "+r"(index))

/* The order of the attributes matters: with `aligned` first, GCC 14.2 for aarch64 stops with an internal error. */
#define MIEN_VECTOR(name, lane, lanes) \
    typedef lane name __attribute__((vector_size(sizeof(lane) * lanes), may_alias, aligned(1)))
MIEN_VECTOR(i8x8, int8_t, 8);
MIEN_VECTOR(u8x8, uint8_t, 8);
MIEN_VECTOR(i8x16, int8_t, 16);
MIEN_VECTOR(u8x16, uint8_t, 16);
MIEN_VECTOR(i16x8, int16_t, 8);
MIEN_VECTOR(u16x8, uint16_t, 8);
MIEN_VECTOR(i16x16, int16_t, 16);
MIEN_VECTOR(i32x8, int32_t, 8);
MIEN_VECTOR(i64x2, int64_t, 2);
MIEN_VECTOR(f32x8, float, 8);

#ifdef __clang__ /* GCC's look-up in a table of 16 bytes, which clang has no name for */
#define __builtin_shuffle(table, ...)                                         \
    ({                                                                        \
        u8x16 from_ = (u8x16)(table), at_ = (u8x16)(__VA_ARGS__), found_;     \
        for (int32_t k_ = 0; k_ < 16; k_++) found_[k_] = from_[at_[k_] & 15]; \
        (__typeof__(table))found_;                                            \
    })
#endif

MIEN_INLINE uint8_t min_u8(uint8_t a, uint8_t b) { return a < b ? a : b; }
MIEN_INLINE uint8_t max_u8(uint8_t a, uint8_t b) { return a > b ? a : b; }
MIEN_INLINE int32_t min_i32(int32_t a, int32_t b) { return a < b ? a : b; }
MIEN_INLINE int32_t max_i32(int32_t a, int32_t b) { return a > b ? a : b; }
MIEN_INLINE int32_t clamp_i32(int32_t value, int32_t low, int32_t high) { return min_i32(max_i32(value, low), high); }
/* `multiple` is a power of two. */
MIEN_INLINE int32_t round_up(int32_t count, int32_t multiple) { return (count + multiple - 1) & -multiple; }

/* NaN becomes `low`: converting it to an integer would be undefined, and differ between x86 and ARM. */
MIEN_INLINE float clamp_f32(float value, float low, float high)
{
    value = value > low ? value : low;
    return value < high ? value : high;
}

/* To 16.16 fixed point. */
MIEN_INLINE int32_t to_fixed(float pixels) { return (int32_t)(clamp_f32(pixels, -32000, 32000) * 65536); }

/* Prefetches a whole array at once, which takes less time than missing the cache line by line. */
MIEN_INLINE void prefetch(const void *array, ptrdiff_t bytes)
{
#pragma GCC unroll 4
    for (ptrdiff_t i = 0; i < bytes; i += 64) __builtin_prefetch((const char *)array + i);
}

/* The eight channels' sums over a box of at most 256 pixels, from its top left corner in an integral image. */
MIEN_INLINE u16x8 sum_box(const u16x8 *corner, ptrdiff_t stride, ptrdiff_t width, ptrdiff_t height)
{
    const u16x8 *below = corner + height * stride;
    return below[width] - below[0] - corner[width] + corner[0];
}
