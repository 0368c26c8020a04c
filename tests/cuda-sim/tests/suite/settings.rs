//! The settings and the report at exit. They belong to a process, so each test runs again in a child.

use std::{env, process::Command};

use crate::gpu::*;

const CHILD: &str = "CUDA_SIM_TEST_CHILD";
const LAST_WRITER: &str = "KERNEL test(int* out) { *out = blockIdx.x * 10 + threadIdx.x / 32; }";

/// Runs `body` in a child with only these settings, and returns the child's standard error to the parent.
fn in_child(test: &str, settings: &[(&str, &str)], body: impl FnOnce(Gpu)) -> Option<String> {
    if env::var_os(CHILD).is_some() {
        body(Gpu::new());
        return None;
    }
    let mut command = Command::new(env::current_exe().unwrap());
    command.env_clear().envs(env::vars_os().filter(|(name, _)| !name.to_string_lossy().starts_with("CUDA_SIM_")));
    command.args(["--exact", &format!("settings::{test}")]).env(CHILD, "1").envs(settings.iter().copied());
    let output = command.output().unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && stdout.contains("1 passed"), "{stdout}");
    Some(String::from_utf8_lossy(&output.stderr).into())
}

fn last_writer(gpu: &Gpu) -> i32 {
    gpu.results(LAST_WRITER, shape(3, 64), &[])[0]
}

#[test]
fn blocks_and_warps_run_in_order() {
    in_child("blocks_and_warps_run_in_order", &[], |gpu| assert_eq!(last_writer(&gpu), 21));
}

#[test]
fn reversal_exposes_a_race() {
    in_child("reversal_exposes_a_race", &[("CUDA_SIM_REVERSE", "1")], |gpu| assert_eq!(last_writer(&gpu), 0));
}

/// With `x` just over 1, `x * x` rounds away a last bit that is all that is left of each result if it is fused.
fn fused_results(gpu: &Gpu, rounding: &str) -> Vec<bool> {
    let source = format!(
        r#"#define OP(name, to, a, b) asm volatile(name "{rounding}.f32 %0, %1, %2;" : "=f"(to) : "f"(a), "f"(b))
        KERNEL test(float* out, float x, float square, int overwrite) {{
            float product, result[4];
            OP("mul", product, x, x);
            OP("add", result[0], -square, product);
            OP("sub", result[1], product, square);
            OP("sub", result[2], square, product);
            if (overwrite) asm volatile("mov.f32 %0, %1;" : "+f"(product) : "f"(square));
            OP("sub", result[3], product, square);
            for (int i = 0; i < 4; i++) out[4 * overwrite + i] = result[i];
        }}"#
    );
    let (x, kernel, out) = (1.0 + f32::EPSILON, gpu.kernel(&source), gpu.allocate(32));
    for overwrite in [0, 1] {
        gpu.run(kernel, shape(1, 1), &[out, x.to_bits().into(), (x * x).to_bits().into(), overwrite]).unwrap();
    }
    let fused = [1.0, 1.0, -1.0, 1.0].repeat(2).into_iter().map(|sign| sign * f32::EPSILON * f32::EPSILON);
    let is_fused = |(found, fused): (f32, f32)| (found != 0.0).then(|| assert_eq!(found, fused)).is_some();
    gpu.download::<f32>(out, 8).into_iter().zip(fused).map(is_fused).collect()
}

const ALL_BUT_THE_OVERWRITTEN: [bool; 8] = [true, true, true, true, true, true, true, false];

#[test]
fn nothing_is_fused_unasked() {
    in_child("nothing_is_fused_unasked", &[], |gpu| assert_eq!(fused_results(&gpu, ""), [false; 8]));
}

#[test]
fn what_names_no_rounding_can_be_fused() {
    in_child("what_names_no_rounding_can_be_fused", &[("CUDA_SIM_FUSE", "1")], |gpu| {
        assert_eq!(fused_results(&gpu, ""), ALL_BUT_THE_OVERWRITTEN);
        assert_eq!(fused_results(&gpu, ".rn"), [false; 8]);
    });
}

#[test]
fn a_broken_assembler_fuses_the_rest_too() {
    in_child("a_broken_assembler_fuses_the_rest_too", &[("CUDA_SIM_FUSE", "2")], |gpu| {
        assert_eq!(fused_results(&gpu, ".rn"), ALL_BUT_THE_OVERWRITTEN);
    });
}

#[test]
fn memory_runs_out() {
    in_child("memory_runs_out", &[("CUDA_SIM_MEMORY", "1000")], |gpu| {
        let (first, mut free, mut total) = (gpu.allocate(600), 0, 0);
        cu!(cuMemGetInfo_v2(&mut free, &mut total)).unwrap();
        assert_eq!((free, total), (400, 1000));
        assert_fails(cu!(cuMemAlloc_v2(&mut 0, 401)), CUDA_ERROR_OUT_OF_MEMORY, "400 are free");
        cu!(cuMemFree_v2(first)).unwrap();
        gpu.allocate(1000);
    });
}

#[test]
fn a_planned_fault_happens_once() {
    let printed = in_child("a_planned_fault_happens_once", &[("CUDA_SIM_FAULT_AT", "2")], |gpu| {
        let kernel = gpu.kernel("KERNEL test() {}");
        gpu.run(kernel, shape(1, 1), &[]).unwrap();
        for _ in 0..2 {
            assert_fails(gpu.run(kernel, shape(1, 1), &[]), CUDA_ERROR_LAUNCH_FAILED, "launch 2");
        }
        drop(gpu);
        assert_eq!(last_writer(&Gpu::new()), 21);
    });
    if let Some(printed) = printed {
        assert_eq!(printed, "cuda-sim: cuStreamSynchronize: test: launch 2 fails, as asked\ncuda-sim: 3 launches\n");
    }
}

#[test]
fn counters_are_written_at_exit() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let settings = [("CUDA_SIM_STATS", file.path().to_str().unwrap())];
    if in_child("counters_are_written_at_exit", &settings, |gpu| assert_eq!(last_writer(&gpu), 21)).is_some() {
        let stats: serde_json::Value = serde_json::from_reader(file).unwrap();
        assert_eq!([&stats["launches"], &stats["allocations"], &stats["synchronizations"]], [1, 1, 2]);
        assert_eq!(stats["kernels"]["test"]["global_store_sectors"], 6);
    }
}
