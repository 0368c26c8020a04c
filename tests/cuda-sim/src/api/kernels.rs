//! Modules, their functions, and launches.

use std::{
    ffi::{CStr, c_char},
    slice,
    sync::Arc,
};

use super::{Out, put};
use crate::{
    cubin,
    driver::{Function, Handle, Work, unknown},
    error::{Result, ensure, error},
    isa::{self, Kernel},
    limits,
    machine::Launch,
};

const MAX_DYNAMIC_SHARED_SIZE_BYTES: u32 = 8;
const PREFERRED_SHARED_MEMORY_CARVEOUT: u32 = 9;

export! {
    fn cuModuleLoadData(module: Out<Handle>, image: *const c_char) |context, process| {
        // SAFETY: the caller passes a whole image.
        let kernels = isa::load(unsafe { image_bytes(image) }?, process.settings.fusing)?;
        let handle = process.handle();
        let functions = context.modules.entry(handle).or_default();
        for kernel in kernels {
            let (function, dynamic_limit) = (process.handle(), limits::SHARED_BYTES - kernel.static_shared);
            context.functions.insert(function, Function { kernel: Arc::new(kernel), dynamic_limit });
            functions.push(function);
        }
        put(module, handle)
    }

    fn cuModuleUnload(module: Handle) |context, process| {
        context.drain(process)?;
        let functions = context.modules.remove(&module).ok_or_else(|| unknown("module", module))?;
        context.functions.retain(|function, _| !functions.contains(function));
        Ok(())
    }

    fn cuModuleGetFunction(function: Out<Handle>, module: Handle, name: *const c_char) |context, _| {
        ensure!(!name.is_null(), InvalidValue, "the name is null");
        // SAFETY: the caller passes a C string.
        let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
        let functions = context.modules.get(&module).ok_or_else(|| unknown("module", module))?;
        let found = functions.iter().find(|function| context.functions[function].kernel.name == name);
        put(function, *found.ok_or_else(|| error!(NotFound, "the module has no kernel named {name}"))?)
    }

    fn cuFuncSetAttribute(function: Handle, attribute: u32, value: u32) |context, _| {
        let Function { kernel, dynamic_limit } = context.function(function)?;
        match attribute {
            MAX_DYNAMIC_SHARED_SIZE_BYTES => {
                let (name, most) = (&kernel.name, limits::SHARED_BYTES_OPT_IN - kernel.static_shared);
                ensure!(value <= most, InvalidValue, "{name} may opt in to {most} bytes of shared memory, not {value}");
                *dynamic_limit = value;
                Ok(())
            }
            PREFERRED_SHARED_MEMORY_CARVEOUT => Ok(()),
            _ => Err(error!(InvalidValue, "attribute {attribute} is not emulated")),
        }
    }

    fn cuLaunchKernel(
        function: Handle,
        grid_x: u32, grid_y: u32, grid_z: u32,
        block_x: u32, block_y: u32, block_z: u32,
        dynamic_shared: u32,
        stream: Handle,
        arguments: *const *const u8,
        extra: *const *const u8,
    ) |context, _| {
        ensure!(extra.is_null(), NotSupported, "arguments passed through `extra` are not emulated");
        let Function { kernel, dynamic_limit } = context.function(function)?;
        let launch = Launch {
            // SAFETY: the caller passes a pointer to each of the kernel's arguments.
            parameters: unsafe { gather(kernel, arguments) }?,
            kernel: kernel.clone(),
            grid: [grid_x, grid_y, grid_z],
            block: [block_x, block_y, block_z],
            dynamic_shared,
        };
        launch.check(*dynamic_limit)?;
        context.streams.submit(stream, Work::Launch { function, launch })
    }
}

/// # Safety
/// `image` must be null, a C string or a whole ELF file.
unsafe fn image_bytes<'a>(image: *const c_char) -> Result<&'a [u8]> {
    ensure!(!image.is_null(), InvalidValue, "the image is null");
    // SAFETY: an ELF file's header has a zero byte too.
    let text = unsafe { CStr::from_ptr(image) }.to_bytes();
    if !text.starts_with(cubin::MAGIC) {
        return Ok(text);
    }
    // SAFETY: an ELF file is as long as its header, and as long as its header says.
    let start = |bytes| unsafe { slice::from_raw_parts(image.cast::<u8>(), bytes) };
    cubin::length(start(cubin::HEADER_BYTES)).map(start).ok_or_else(|| error!(InvalidImage, "the CUBIN is damaged"))
}

/// Copies a launch's arguments into the layout of the kernel's parameters.
///
/// # Safety
/// `arguments` must be null, or hold a pointer for each parameter that is null or points to as many bytes as it has.
unsafe fn gather(kernel: &Kernel, arguments: *const *const u8) -> Result<Vec<u8>> {
    let mut bytes = vec![0; kernel.parameters.last().map_or(0, |last| last.end)];
    for (index, place) in kernel.parameters.iter().enumerate() {
        // SAFETY: there is a pointer for each parameter.
        let argument = if arguments.is_null() { std::ptr::null() } else { unsafe { *arguments.add(index) } };
        ensure!(!argument.is_null(), InvalidValue, "argument {index} of {} is missing", kernel.name);
        // SAFETY: the argument has the parameter's size.
        bytes[place.clone()].copy_from_slice(unsafe { slice::from_raw_parts(argument, place.len()) });
    }
    Ok(bytes)
}
