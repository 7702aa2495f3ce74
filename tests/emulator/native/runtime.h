// What a compiled module and the runtime (the .cpp files here) know of each other.
// A module must see no C library names, since NVRTC offers none.
#pragma once
#pragma GCC visibility push(default)

struct uint3 {
    unsigned x, y, z;
};
extern uint3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulated {

using Word = unsigned long long;
using Size = decltype(sizeof(0));

constexpr unsigned WARP_SIZE = 32, MAX_THREADS = 1024;
// Repeated, this byte is huge as a float or an unsigned integer, and far below zero as an index.
constexpr int POISON = 0xF7;

struct Site {
    const char* file;
    unsigned line;
};

struct Span {
    char* start;
    Size size;
};

// One `extern "C" __global__` function. Mirrored in compiler.py.
struct Kernel {
    void (*call)(const char* arguments);
    Span (*static_shared)();
    const int* parameters;  // (n_parameters, 4): see Parameter in signature.h
    int n_parameters;
    int max_threads;
};

enum class WarpCall { synchronize, shuffle, shuffle_up, shuffle_down, shuffle_xor, vote };

extern void* dynamic_shared;

// Waits for the whole block and counts the threads whose predicate holds.
int meet_block(bool predicate, Site site);
// Waits for the lanes in `mask`. Returns the value of lane `source`, or the ballot of a vote.
Word meet_warp(WarpCall call, unsigned mask, Word value, unsigned source, Site site);
// The block of thread-local storage that holds `address`.
Span thread_storage_around(const char* address);
// Abandons the launch.
[[noreturn]] void fail(const char* format, ...) __attribute__((format(printf, 1, 2)));

// Mirrored in compiler.py.
struct AtomicCounts {
    Word in_shared, in_global;
    Word bank_conflicts;  // lanes that found their bank taken by another of the same instruction
    Word shared_instructions;  // of whole warps, however few of their lanes take part
};
extern "C" AtomicCounts atomic_counts;
extern "C" bool counts_atomics;
void count_shared_in(Span fixed, Span dynamic);
// At the start of a block and after each barrier.
void align_lanes();
void count_atomic(const void* address);

// Where `address` lies relative to the nearest allocation. Valid until the next call.
const char* describe_address(const char* address);
// The first byte next to an allocation that has been overwritten, or null. Repairs the damage.
const char* find_overwritten_guard();

}  // namespace emulated

#pragma GCC visibility pop
