// How a gate lets a value through.
//
// Constants: those of `lockstep_core::Curve`, which are SLOPE, CUBIC, OFFSET, LIMIT (0 for none) and BARE.

fn gated(raw_gate: f32, raw_value: f32) -> f32 {
    var gate = raw_gate;
    var value = raw_value;
    if LIMIT > 0.0 {
        gate = pinned(bound(vec4(gate), -3.4028234e38, LIMIT)).x;
        value = pinned(bound(vec4(value), -LIMIT, LIMIT)).x;
    }
    if OFFSET != 0.0 {
        value = plus(value, OFFSET);
    }
    var argument = gate;
    if SLOPE != 1.0 || CUBIC != 0.0 {
        argument = times(gate, plus(SLOPE, times(times(CUBIC, gate), gate)));
    }
    return flush_number(times(select(gate, 1.0, BARE), sigmoid(argument)) * value);
}
