//! Shaders specialised by constants, compiled once each, and bound to their buffers.

use std::{collections::HashMap, fmt::Display};

use lockstep_core::{
    Activation, Curve, PAGE_TOKENS,
    arithmetic::{BLOCK, CHUNK, LOWEST, SEGMENTS, SPLITS, TINY},
};
use lockstep_shaders::Shader;
use wgpu::{BindGroup, BindGroupLayout, Buffer, BufferBindingType, ComputePipeline, Device};

use crate::context::Context;

/// A shader with values for its constants, and its buffers in the order of their bindings.
#[derive(Clone)]
pub struct Spec {
    shader: Shader,
    constants: String,
    buffers: Vec<(Buffer, BufferBindingType)>,
}

impl Spec {
    pub fn new(shader: Shader) -> Self {
        Spec { shader, constants: String::new(), buffers: Vec::new() }
            .size("CHUNK", CHUNK)
            .size("SEGMENTS", SEGMENTS)
            .size("BLOCK", BLOCK)
            .size("SPLITS", SPLITS)
            .size("PAGE_TOKENS", PAGE_TOKENS)
            .float("TINY", TINY)
            .float("LOWEST", LOWEST)
    }

    pub fn constant(mut self, name: &str, value: impl Display) -> Self {
        self.constants += &format!("const {name} = {value};\n");
        self
    }

    pub fn size(self, name: &str, value: usize) -> Self {
        self.constant(name, format_args!("{value}u"))
    }

    pub fn float(self, name: &str, value: f32) -> Self {
        self.constant(name, format_args!("{value:e}f"))
    }

    /// The constants of shaders/shared/gate.wgsl.
    pub fn activation(self, activation: Activation) -> Self {
        let Curve { slope, cubic, offset, limit, bare } = activation.curve();
        self.float("SLOPE", slope)
            .float("CUBIC", cubic)
            .float("OFFSET", offset)
            .float("LIMIT", if limit.is_finite() { limit } else { 0.0 })
            .constant("BARE", bare)
    }

    pub fn reads(mut self, buffer: &Buffer) -> Self {
        self.buffers.push((buffer.clone(), BufferBindingType::Storage { read_only: true }));
        self
    }

    pub fn uniform(mut self, buffer: &Buffer) -> Self {
        self.buffers.push((buffer.clone(), BufferBindingType::Uniform));
        self
    }

    pub fn writes(mut self, buffer: &Buffer) -> Self {
        self.buffers.push((buffer.clone(), BufferBindingType::Storage { read_only: false }));
        self
    }
}

/// Ready to dispatch, once the step is bound as group 0.
pub struct Kernel {
    pub pipeline: ComputePipeline,
    pub buffers: BindGroup,
}

pub struct Compiler<'a> {
    device: &'a Device,
    exact: bool,
    step_layout: &'a BindGroupLayout,
    pipelines: HashMap<(&'static str, String), (ComputePipeline, BindGroupLayout)>,
}

impl<'a> Compiler<'a> {
    pub fn new(context: &'a Context, step_layout: &'a BindGroupLayout) -> Self {
        Compiler { device: &context.device, exact: context.exact, step_layout, pipelines: HashMap::new() }
    }

    pub fn kernel(&mut self, spec: Spec) -> Kernel {
        let spec = spec.constant("EXACT", self.exact);
        let key = (spec.shader.name, spec.constants.clone());
        let (pipeline, layout) =
            self.pipelines.entry(key).or_insert_with(|| compile(self.device, self.step_layout, &spec));
        let resources = spec.buffers.iter().map(|(buffer, _)| buffer.as_entire_binding());
        Kernel { pipeline: pipeline.clone(), buffers: bind_group(self.device, layout, resources) }
    }
}

fn compile(device: &Device, step_layout: &BindGroupLayout, spec: &Spec) -> (ComputePipeline, BindGroupLayout) {
    let label = Some(spec.shader.name);
    let source = wgpu::ShaderSource::Wgsl((spec.constants.clone() + &spec.shader.parts.concat()).into());
    // The counter that wgpu would add to every loop keeps drivers from unrolling the ones over registers.
    let checks = wgpu::ShaderRuntimeChecks { force_loop_bounding: false, ..wgpu::ShaderRuntimeChecks::checked() };
    #[allow(unsafe_code)]
    // SAFETY: every loop in these shaders counts up to a constant, or to a size that `Checker` has bounded.
    let module = unsafe { device.create_shader_module_trusted(wgpu::ShaderModuleDescriptor { label, source }, checks) };

    let buffers = bind_group_layout(device, spec.buffers.iter().map(|&(_, kind)| kind), false);
    let bind_group_layouts = &[Some(step_layout), Some(&buffers)];
    let layout =
        device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor { label, bind_group_layouts, immediate_size: 0 });
    let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label,
        layout: Some(&layout),
        module: &module,
        entry_point: Some("main"),
        compilation_options: wgpu::PipelineCompilationOptions {
            constants: &[],
            zero_initialize_workgroup_memory: false,
        },
        cache: None,
    });
    (pipeline, buffers)
}

/// A uniform binding takes a dynamic offset if it is `movable`.
pub fn bind_group_layout(
    device: &Device,
    kinds: impl IntoIterator<Item = BufferBindingType>,
    movable: bool,
) -> BindGroupLayout {
    let entry = |(binding, ty)| wgpu::BindGroupLayoutEntry {
        binding,
        visibility: wgpu::ShaderStages::COMPUTE,
        ty: wgpu::BindingType::Buffer {
            ty,
            has_dynamic_offset: movable && ty == BufferBindingType::Uniform,
            min_binding_size: None,
        },
        count: None,
    };
    let entries: Vec<_> = (0..).zip(kinds).map(entry).collect();
    device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries })
}

pub fn bind_group<'a>(
    device: &Device,
    layout: &BindGroupLayout,
    resources: impl IntoIterator<Item = wgpu::BindingResource<'a>>,
) -> BindGroup {
    let entries: Vec<_> =
        (0..).zip(resources).map(|(binding, resource)| wgpu::BindGroupEntry { binding, resource }).collect();
    device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries: &entries })
}
