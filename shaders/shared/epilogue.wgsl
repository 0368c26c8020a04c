// What every matrix kernel does with its sums.
//
// Under a gate, the first 16 columns of a panel are gates and the other 16 are the values that they gate.
//
// Constants: OUTPUT_WIDTH, OUTPUT_STRIDE, BIASED, EPILOGUE.

const PLAIN = 0u;
const ADD = 1u;
const GATE = 2u;

@group(1) @binding(2) var<storage, read> bias: array<f32>;
@group(1) @binding(3) var<storage, read> addend: array<f32>;
@group(1) @binding(4) var<storage, read_write> output: array<f32>;

fn store(row: u32, column: u32, value: f32) {
    if column < OUTPUT_WIDTH {
        let at = row * OUTPUT_STRIDE + column;
        if EPILOGUE == ADD {
            output[at] = flush_number(value + addend[at]);
        } else {
            output[at] = value;
        }
    }
}

// Takes the sums of `column`, in the first half of a panel of this piece, and of its partner in the second half.
fn finish(row: u32, column: u32, sums: vec2<f32>) {
    var packed = FIRST_COLUMN + column;
    var pair = sums;
    if BIASED {
        pair += vec2(bias[packed], bias[packed + PANEL / 2u]);
    }
    pair = flush(pair.xyxy).xy;
    if BINNING != DENSE {
        packed %= EXPERT_COLUMNS;
    }
    if EPILOGUE == GATE {
        store(row, packed / PANEL * (PANEL / 2u) + packed % PANEL, gated(pair.x, pair.y));
    } else {
        store(row, packed, pair.x);
        store(row, packed + PANEL / 2u, pair.y);
    }
}
