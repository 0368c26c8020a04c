// One site's share of every adapter's slot, as `lockstep_core::adapter::Site::words` lays it out.

constexpr u32 LANES = 64;
// Neighbouring rows with one adapter read its weights together, up to this many.
constexpr u32 RUN = 8;

struct Delta {
    u32 rank, end, down, up;
};

// Some neighbouring rows with one adapter.
struct Run {
    u32 count;
    // Null if they have none.
    const u32* words;

    INLINE Delta delta(u32 part) const { return words ? reinterpret_cast<const Delta*>(words)[part] : Delta{}; }
};

struct Adapters {
    const u32* words;
    // The last is the greatest.
    u32 slot_words, parts, rank;

    // The run that begins at a row of `output`. It has no rows if that is in the middle of one.
    INLINE Run run(const Step* step, const Output& output, u32 row) const {
        const auto adapter = [&](u32 at) { return step->token(output.for_draws ? step->draw_row(at) : at).adapter; };
        const u32 limit = min(row / RUN * RUN + RUN, output.rows(step));
        if (row >= limit || (row % RUN > 0 && adapter(row - 1) == adapter(row))) return {};
        u32 end = row + 1;
        while (end < limit && adapter(end) == adapter(row)) end++;
        return {end - row, adapter(row) ? words + u64(adapter(row) - 1) * slot_words : nullptr};
    }
};

INLINE u32 row_words(u32 numbers) { return (numbers + LANES - 1) / LANES * (LANES / 2); }
