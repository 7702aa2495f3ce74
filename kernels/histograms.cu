// Sums of gradients by node, feature and bin. CPU twin: backends/cpu/histograms.py.
//
// A block adds a run of one node's rows, for one tile, into planes of int32 in shared memory, the
// only type whose shared atomic is native. A plane is [bin][feature], so a feature is a bank. Four
// lanes share a row, eight bins each, and each of a warp's eight rows starts at a different byte:
// at every step the 32 lanes are on 32 different features, whatever the data. A tile of up to 16 or
// 8 features needs only two lanes for a row, or one, and its planes hold two or four copies.

#include "allowing.cuh"

constexpr int PLANE = MAX_BINS * TILE_WIDTH;
// Where shared memory has no room for a third plane, counting rows takes a pass of its own.
constexpr bool COUNTS_APART = N_PLANES < N_CHANNELS;
constexpr int BINS_PER_LANE = 8, WORDS_PER_ROW = TILE_WIDTH / BINS_PER_LANE;
// A plane takes 16-bit values, so it cannot overflow in fewer than 2^16 rows.
constexpr int MAX_RUN_ROWS = 60 * 1024;

// What one pass over a run adds up. A wide value is split into two signed 16-bit digits.
enum Pass { NARROW, HIGH_DIGITS, LOW_DIGITS, ONLY_COUNT };

__device__ __forceinline__ i32 digit(i64 value, Pass pass) {
    const i32 low = (short)value;
    return pass == LOW_DIGITS ? low : (i32)((value - low) >> 16);
}

// The base-2 logarithm of the lanes that share a row of this many features.
__device__ __forceinline__ int lane_bits_for(int width) {
    return (width > BINS_PER_LANE) + (width > 2 * BINS_PER_LANE);
}

// With SUMS it adds to the first two planes, from `pairs` if WIDE. With COUNTS it adds to `counts`.
// `width` counts the features in this tile and those after it.
template <bool SUMS, bool WIDE, bool COUNTS>
__device__ __forceinline__ void add_run(
    Atomic<i32>* table, Atomic<i32>* counts, const i64* entries, int n_entries, const u64* tile,
    int width, const i64* pairs, const Scale* scale, Pass pass)
{
    constexpr int IN_FLIGHT = WIDE ? ROWS_IN_FLIGHT / 2 : ROWS_IN_FLIGHT;
    const int quarter = threadIdx.x % WORDS_PER_ROW, turn = lane_index() / WORDS_PER_ROW;
    const int lane_bits = lane_bits_for(width), word_index = quarter & ((1 << lane_bits) - 1);
    // A lane with only padding sits out. One with some adds it: the assembler would branch round
    // each conditional atomic, and the warp would issue just as many.
    const bool sits_out = word_index * BINS_PER_LANE >= width;
    // A warp takes consecutive rows, so that only one warp of the block runs past the end.
    const int gap = WARP >> lane_bits, stride = IN_FLIGHT * (blockDim.x >> lane_bits);
    const int start = threadIdx.x / WARP * IN_FLIGHT * gap + (lane_index() >> lane_bits);
    const u32 order = (0x3210 + 0x1111 * turn) & 0x7777;  // four of eight bytes, from byte `turn`
    tile += word_index;
    for (int first = sits_out ? MAX_RUN_ROWS : start; first < n_entries; first += stride) {
        // Past the end, a lane adds zeros for row 0. A branch there would let the compiler delay
        // each load until the atomics before it were done.
        i64 entry[IN_FLIGHT], pair[IN_FLIGHT];
        u64 word[IN_FLIGHT];
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; ++i) {
            entry[i] = first + i * gap < n_entries ? entries[first + i * gap] : 0;
        }
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; ++i) {
            word[i] = tile[entry_row(entry[i]) * WORDS_PER_ROW];
            pair[i] = WIDE ? pairs[entry_row(entry[i])] : 0;
        }
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; ++i) {
            const i32 present = first + i * gap < n_entries;
            const Both<i64> values = WIDE ? round_pair(pair[i], scale->gradient, scale->hessian)
                                          : entry_values(entry[i]);
            const i32 gradient = WIDE ? present * digit(values.first, pass) : (i32)values.first;
            const i32 hessian = WIDE ? present * digit(values.second, pass) : (i32)values.second;
            const u32 low = (u32)word[i], high = (u32)(word[i] >> 32);
            const u32 bins[2] = {__byte_perm(low, high, order), __byte_perm(high, low, order)};
#pragma unroll
            for (int step = 0; step < BINS_PER_LANE; ++step) {
                constexpr u32 LOW_BYTE_ONLY = 0x4440;  // plus which byte
                const u32 bin = __byte_perm(bins[step / 4], 0, LOW_BYTE_ONLY + step % 4);
                const int feature = quarter * BINS_PER_LANE + (turn + step) % BINS_PER_LANE;
                const int cell = bin * TILE_WIDTH + feature;
                if (SUMS) table[cell].add(gradient);
                if (SUMS) table[PLANE + cell].add(hessian);
                if (COUNTS) counts[cell].add(present);
            }
        }
    }
}

// In a flush a warp takes four bins of eight banks: four bins fill a 32-byte sector of the
// histogram. Blocks are a multiple of four warps, so a thread stays with one bank.
__device__ __forceinline__ int flushed_bank() {
    return threadIdx.x % 8 + threadIdx.x / WARP % 4 * 8;
}

// Moves a plane, times `factor`, into one channel of a histogram, and leaves it zero. `offset` is
// where the feature in this thread's bank starts, or NONE.
__device__ __forceinline__ void flush(
    Atomic<i32>* plane, i64 factor, i64 offset, Atomic<i64>* channel)
{
    const int first_bin = lane_index() / 8 + threadIdx.x / (4 * WARP) * 4;
    for (int bin = first_bin; bin < MAX_BINS; bin += blockDim.x / WARP) {
        const i64 sum = plane[bin * TILE_WIDTH + flushed_bank()].get();
        if (sum == 0) continue;
        plane[bin * TILE_WIDTH + flushed_bank()].reset();
        if (offset != NONE) channel[offset + bin].add(sum * factor);
    }
}

// With `allows_features` it first does the work of `allow_features`, which saves a launch a level.
// COUNTS_APART leaves no registers for that.
// Launch: any grid; a multiple of 128 threads; N_PLANES * PLANE int32 of dynamic shared memory.
extern "C" __global__ void __launch_bounds__(MAX_THREADS) build_histograms(
    const Progress* __restrict__ progress,
    const Job* __restrict__ jobs,
    const Node* __restrict__ nodes,
    const Scale* __restrict__ scales,
    const Atomic<i64>* __restrict__ child_rows,
    const Atomic<i32>* __restrict__ segments,
    const i64* __restrict__ entries,        // (2, n_trees, n_rows)
    const i64* __restrict__ pairs,          // (n_series, n_rows)
    const u8* __restrict__ round_tiles,     // (n_tiles, n_rows, TILE_WIDTH): packed, or the page's
    const i32* __restrict__ tile_features,  // (n_tile_features,) in the order of their bytes
    const i32* __restrict__ feature_places,
    const i64* __restrict__ bin_offsets,
    const u64* __restrict__ groups,
    i64 allows_features,
    i64 n_group_words,
    i64 seed,
    i64 n_features,
    i64 n_level_features,
    i64 n_node_features,
    i64 first_job,
    i64 wave_size,
    i64 n_trees,
    i64 n_lanes,
    i64 first_lane,
    i64 n_rows,
    i64 n_tile_features,
    i64 n_tree_features,
    i64 total_bins,
    u8* __restrict__ allowed,
    Atomic<i64>* __restrict__ built)  // in/out: (wave_size, n_lanes, N_CHANNELS, total_bins)
{
    const int n_jobs = (int)jobs_in_wave(progress, first_job, wave_size);
    const FeatureLimits limits = {
        feature_places, groups, n_group_words, seed, n_features, n_tree_features, n_level_features,
        n_node_features};
    if (!COUNTS_APART && allows_features) {
        limits.allow(jobs + first_job, n_jobs, nodes, progress->round, allowed);
    }

    extern __shared__ Atomic<i32> table[];
    for (int cell = threadIdx.x; cell < N_PLANES * PLANE; cell += blockDim.x) table[cell].reset();
    __syncthreads();

    const int n_tree_lanes = MANY_LANES ? (int)n_lanes : 1;
    auto node_of = [&](int job) {
        return built_node(jobs[first_job + job], progress->first_new, child_rows);
    };
    auto size_of = [&](int job) { return segment_size(segments, node_of(job)); };
    auto offset_at = [&](int byte) -> i64 {
        if (byte >= n_tile_features) return NONE;
        const int feature = tile_features[byte];
        return feature_places[feature] < n_tree_features ? bin_offsets[feature] : NONE;
    };
    auto add_piece = [&](int job, int copy, int from, int to) {
        const int tile = copy / n_tree_lanes, tree_lane = copy % n_tree_lanes;
        const int index = node_of(job), series = (int)first_lane + nodes[index].tree + tree_lane;
        const int histogram = job * n_tree_lanes + tree_lane;
        const int width = (int)n_tile_features - tile * TILE_WIDTH;
        const i64* node_entries = entries + entries_start(nodes[index], n_trees, n_rows) +
                                  segments[2 * (i64)index + BEGIN].get();
        const u64* words = (const u64*)(round_tiles + tile * n_rows * TILE_WIDTH);
        const bool wide = scales[series].wide;
        const int n_passes = 1 + wide + COUNTS_APART;

        for (int first = from; first < to; first += MAX_RUN_ROWS) {
            for (int turn = 0; turn < n_passes; ++turn) {
                const Pass pass = COUNTS_APART && turn > wide ? ONLY_COUNT
                                  : !wide                     ? NARROW
                                  : turn == 0                 ? HIGH_DIGITS
                                                              : LOW_DIGITS;
                const bool counting = N_CHANNELS == 3 && turn == n_passes - 1;
                Atomic<i32>* counts = counting ? table + (N_PLANES - 1) * PLANE : nullptr;
                const int length = min(to - first, MAX_RUN_ROWS);
                const i64* run = node_entries + first;
                const i64* its_pairs = pairs + series * n_rows;
                const Scale* scale = scales + series;
#define ADD_RUN(...) \
    add_run<__VA_ARGS__>(table, counts, run, length, words, width, its_pairs, scale, pass)
                if (!counting && pass == NARROW) ADD_RUN(true, false, false);
                else if (!counting) ADD_RUN(true, true, false);
                else if (COUNTS_APART) ADD_RUN(false, false, true);
                else if (pass == NARROW) ADD_RUN(true, false, true);
                else ADD_RUN(true, true, true);
                const int byte = flushed_bank() & ((BINS_PER_LANE << lane_bits_for(width)) - 1);
                const i64 offset = offset_at(tile * TILE_WIDTH + byte);
                __syncthreads();
                const int first_channel = pass == ONLY_COUNT ? COUNT : 0;
                for (int channel = first_channel; channel < 2 + counting; ++channel) {
                    flush(
                        channel == COUNT ? counts : table + channel * PLANE,
                        pass == HIGH_DIGITS && channel != COUNT ? 1 << 16 : 1, offset,
                        built + ((i64)histogram * N_CHANNELS + channel) * total_bins);
                }
                __syncthreads();
            }
        }
    };
    const int n_copies = (int)(n_tile_features + TILE_WIDTH - 1) / TILE_WIDTH * n_tree_lanes;
    for_each_share(n_jobs, n_copies, FLUSH_COST_ROWS, 2 * FLUSH_COST_ROWS, size_of, add_piece);
}
