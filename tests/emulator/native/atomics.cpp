// Counts a launch's atomics, and the bank conflicts among those in shared memory.
//
// Lanes run one after another here, so a warp's instructions are rebuilt: the n-th shared atomics
// of its lanes since the last barrier are taken as one. That is exact where lanes differ only in
// when they leave a loop, and an estimate where an atomic is conditional.
#include <cstring>
#include <vector>

#include "runtime.h"

namespace emulated {

extern "C" {
AtomicCounts atomic_counts;
bool counts_atomics;
}

namespace {

constexpr unsigned N_BANKS = 32, BANK_BYTES = 4;

Span shared_spans[2];
unsigned n_since_barrier[MAX_THREADS];
std::vector<unsigned> banks_taken[MAX_THREADS / WARP_SIZE];  // by each instruction of each warp

}  // namespace

void count_shared_in(Span fixed, Span dynamic) {
    shared_spans[0] = fixed;
    shared_spans[1] = dynamic;
}

void align_lanes() {
    if (!counts_atomics) return;
    memset(n_since_barrier, 0, sizeof n_since_barrier);
    for (auto& instructions : banks_taken) instructions.clear();
}

void count_atomic(const void* address) {
    for (const Span& span : shared_spans) {
        const Size offset = static_cast<const char*>(address) - span.start;
        if (offset >= span.size) continue;
        auto& instructions = banks_taken[threadIdx.x / WARP_SIZE];
        const unsigned turn = n_since_barrier[threadIdx.x]++;
        if (turn == instructions.size()) {
            instructions.push_back(0);
            ++atomic_counts.shared_instructions;
        }
        // Unlike loads, atomics on one word are not served together.
        const unsigned bank = 1u << offset / BANK_BYTES % N_BANKS;
        atomic_counts.bank_conflicts += (instructions[turn] & bank) != 0;
        instructions[turn] |= bank;
        ++atomic_counts.in_shared;
        return;
    }
    ++atomic_counts.in_global;
}

}  // namespace emulated
