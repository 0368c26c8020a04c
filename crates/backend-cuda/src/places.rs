//! Where NVRTC is usually installed: toolkits, conda environments and pip's wheels.

use std::{
    env,
    path::{Path, PathBuf},
};

fn literal(path: impl AsRef<Path>) -> String {
    glob::Pattern::escape(&path.as_ref().to_string_lossy())
}

fn matching(pattern: String) -> impl Iterator<Item = PathBuf> {
    glob::glob(&pattern).into_iter().flatten().flatten()
}

/// Copies of one major version, nearest to the user's choice first. The first is a bare name, for the loader to find.
pub fn nvrtc(major: u32) -> impl Iterator<Item = PathBuf> {
    let (file, folder, site) = match cfg!(windows) {
        true => (format!("nvrtc64_{major}0_0.dll"), "bin/**", "Lib/site-packages"),
        false => (format!("libnvrtc.so.{major}"), "lib*", "lib*/python3*/*-packages"),
    };
    let named = ["CUDA_PATH", "CUDA_HOME", "VIRTUAL_ENV", "CONDA_PREFIX"]
        .into_iter()
        .filter_map(env::var_os)
        .map(PathBuf::from);
    let on_path: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    let beside_path = on_path.into_iter().filter_map(|bin| Some(bin.parent()?.to_owned()));
    let home = env::home_dir()
        .map(literal)
        .into_iter()
        .flat_map(|home| [format!("{home}/.local"), format!("{home}/.pyenv/versions/*")]);
    let system = ["/usr/local/cuda*", "/opt/cuda", "/usr/local", "/usr"].map(String::from);
    let prefixes =
        named.chain(beside_path).filter(|prefix| prefix.is_absolute()).map(literal).chain(home).chain(system);
    let bare = PathBuf::from(&file);
    let patterns = prefixes.flat_map(move |prefix| {
        [format!("{prefix}/{folder}/{file}"), format!("{prefix}/{site}/nvidia/*/{folder}/{file}")]
    });
    [bare].into_iter().chain(patterns.flat_map(matching))
}

/// The library of built-in functions that goes with a copy given by its path.
pub fn builtins_beside(nvrtc: &Path) -> impl Iterator<Item = PathBuf> {
    let file = if cfg!(windows) { "nvrtc-builtins64_*.dll" } else { "libnvrtc-builtins.so.*" };
    let pattern =
        nvrtc.parent().filter(|folder| folder.is_absolute()).map(|folder| format!("{}/{file}", literal(folder)));
    pattern.into_iter().flat_map(matching)
}
