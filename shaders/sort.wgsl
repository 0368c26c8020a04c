// Groups the slots of all tokens by expert, in bins of at most HEIGHT, so that an expert is read once for each bin.
//
// Threads: one workgroup counts, lays out, and places. The order within an expert is left to chance, and changes no bit.
// Memory: `bins` is the expert, the first entry and the number of entries of each of MOST_BINS, and then the entries.
// Constants: EXPERTS, SLOTS, ROUTES_STRIDE, HEIGHT, MOST_BINS, FOR_DRAWS.

const THREADS = 256u;

@group(1) @binding(0) var<storage, read> routes: array<f32>;
@group(1) @binding(1) var<storage, read_write> bins: array<u32>;

var<workgroup> counts: array<atomic<u32>, EXPERTS>;
// Each expert's next entry.
var<workgroup> cursors: array<atomic<u32>, EXPERTS>;

fn expert_of(entry: u32) -> u32 {
    return min(u32(routes[entry / SLOTS * ROUTES_STRIDE + entry % SLOTS]), EXPERTS - 1u);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(local_invocation_index) thread: u32) {
    let entries = select(batch.tokens, batch.draws, FOR_DRAWS) * SLOTS;
    for (var expert = thread; expert < EXPERTS; expert += THREADS) {
        atomicStore(&counts[expert], 0u);
    }
    for (var bin = thread; bin < min(entries, MOST_BINS); bin += THREADS) {
        bins[3u * bin + 2u] = 0u;
    }
    workgroupBarrier();
    for (var entry = thread; entry < entries; entry += THREADS) {
        atomicAdd(&counts[expert_of(entry)], 1u);
    }
    storageBarrier();
    workgroupBarrier();
    for (var expert = thread; expert < EXPERTS; expert += THREADS) {
        let count = atomicLoad(&counts[expert]);
        var first = 0u;
        var bin = 0u;
        for (var earlier = 0u; earlier < select(0u, expert, count > 0u); earlier++) {
            let taken = atomicLoad(&counts[earlier]);
            first += taken;
            bin += (taken + HEIGHT - 1u) / HEIGHT;
        }
        atomicStore(&cursors[expert], first);
        for (var done = 0u; done < count; done += HEIGHT) {
            let at = 3u * (bin + done / HEIGHT);
            bins[at] = expert;
            bins[at + 1u] = first + done;
            bins[at + 2u] = min(count - done, HEIGHT);
        }
    }
    workgroupBarrier();
    for (var entry = thread; entry < entries; entry += THREADS) {
        bins[3u * MOST_BINS + atomicAdd(&cursors[expert_of(entry)], 1u)] = entry;
    }
}
