//! Damaged modules are refused or loaded, and never cause a panic.

use fastrand::Rng;

use crate::gpu::compile;

const PTX: &str = r#".version 9.0
.target sm_90
.extern .shared .align 16 .b8 dynamic [ ] ;
.visible .entry test ( .param .align 8 .b8 p [ 16 ] , .param .u64 .ptr .align 1 q ) .maxntid 64 , 1 , 1 {
    .reg .pred %p < 2 > ; .reg .b32 %r < 9 > ; .reg .b64 %d ; .shared .align 4 .b8 s [ 64 ] ; .local .b8 l [ 8 ] ;
    ld.param.v2.u32 { %r0 , %r1 } , [ p + 8 ] ; /* a comment */ mov.u32 %r2 , s ; mov.u32 %r3 , dynamic ;
    L : { .reg .b16 a , b ; mov.b32 { a , b } , %r0 ; cvt.f32.f16 %r4 , a ; } .pragma "nounroll" ;
    setp.lt.and.s32 %p0 | %p1 , %tid.x , - 1 , ! %p1 ; @ %p0 bra L ; st.local.u8 [ l ] , 0x1 ; // another
    cp.async.cg.shared.global [ %r3 ] , [ %d + - 16 ] , 16 , %r1 ; shfl.sync.up.b32 %r5 , %r4 , 1 , 0 , - 1 ;
    mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 { %r0 , %r1 , %r2 , %r3 } , { %r0 , %r1 , %r2 , %r3 } ,
        { %r4 , %r5 } , { 0f00000000 , %r1 , %r2 , %r3 } ; bar.sync 0 ; ret ;
}"#;

#[test]
fn damaged_ptx_never_panics() {
    assert_eq!(cuda_sim::kernel_names(PTX.as_bytes()).unwrap(), ["test"]);
    let words: Vec<_> = PTX.split(' ').collect();
    let extremes = ["", "0", "2147483648", "4294967295", "18446744073709551616", "é", "\"", "/*", "::", ".", "_"];
    for seed in 0..5000 {
        let (mut rng, mut damaged) = (Rng::with_seed(seed), words.clone());
        for _ in 0..rng.usize(1..4) {
            damaged[rng.usize(..words.len())] =
                *if rng.bool() { rng.choice(&words) } else { rng.choice(&extremes) }.unwrap();
        }
        let text = damaged.join(" ");
        let length = if seed % 4 == 0 { rng.usize(..text.len()) } else { text.len() };
        survives(&text.as_bytes()[..length], seed);
    }
}

#[test]
fn a_damaged_cubin_never_panics() {
    let cubin = compile("KERNEL test(float* x) { __shared__ float s[8]; s[threadIdx.x] = *x; *x = s[0] / s[1]; }");
    assert_eq!(cuda_sim::kernel_names(&cubin).unwrap(), ["test"]);
    for seed in 0..5000 {
        let (mut rng, mut damaged) = (Rng::with_seed(seed), cubin.clone());
        for _ in 0..rng.usize(1..8) {
            // The header is at the start and the section table near the end.
            let at = [rng.usize(..64), cubin.len() - rng.usize(1..1500), rng.usize(..cubin.len())][rng.usize(..3)];
            let run = rng.usize(1..=8);
            damaged[at..].iter_mut().take(run).for_each(|byte| *byte = [0xff, rng.u8(..)][seed as usize % 2]);
        }
        damaged.truncate(if seed % 8 == 0 { rng.usize(..cubin.len()) } else { cubin.len() });
        survives(&damaged, seed);
    }
}

fn survives(image: &[u8], seed: u64) {
    assert!(std::panic::catch_unwind(|| cuda_sim::kernel_names(image)).is_ok(), "seed {seed}");
}
