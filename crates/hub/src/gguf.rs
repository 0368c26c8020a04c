//! Which of a repository's GGUF files `owner/name:QUANT` means. Downloading and the cache both go by this.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

/// Each model's files, by its name: its path without the extension or a shard's number. One that lacks a shard is left
/// out, and so are the vision projectors that lie beside some models.
pub(crate) struct Models(BTreeMap<String, Vec<String>>);

impl Models {
    pub fn among<'a>(paths: impl IntoIterator<Item = &'a String>) -> Models {
        let mut models = BTreeMap::<(&str, usize), BTreeSet<&String>>::new();
        for path in paths.into_iter().filter(|path| !path.contains("mmproj")) {
            if let Some(stem) = path.strip_suffix(".gguf") {
                models.entry(without_shard(stem).unwrap_or((stem, 1))).or_default().insert(path);
            }
        }
        let whole = models.into_iter().filter(|((_, count), files)| files.len() == *count);
        Models(whole.map(|((name, _), files)| (name.into(), files.into_iter().cloned().collect())).collect())
    }

    /// Those in a snapshot, where a file appears only once it is whole.
    pub fn in_folder(snapshot: &Path) -> Models {
        let names = |folder: &Path| {
            fs::read_dir(folder).into_iter().flatten().flatten().flat_map(|entry| entry.file_name().into_string())
        };
        let within = |name: String| {
            Vec::from_iter(names(&snapshot.join(&name)).map(|inner| format!("{name}/{inner}")).chain([name.clone()]))
        };
        Models::among(&Vec::from_iter(names(snapshot).flat_map(within).filter(|path| snapshot.join(path).is_file())))
    }

    /// The files of the model whose name ends in `quant`, in any case. Of several, the shortest name is the plain one.
    pub fn find(&self, quant: &str) -> Option<&[String]> {
        let quant = quant.trim_end_matches(".gguf").to_ascii_lowercase();
        let is_meant = |name: &str| {
            name.to_ascii_lowercase()
                .strip_suffix(&quant)
                .is_some_and(|rest| rest.is_empty() || rest.ends_with(['-', '.', '_', '/']))
        };
        let meant = self.0.iter().filter(|(name, _)| is_meant(name));
        meant.min_by_key(|(name, _)| name.rsplit('/').next().map(str::len)).map(|(_, files)| &files[..])
    }

    /// Each model's files, with the shortest `QUANT` that finds them.
    pub fn tagged(&self) -> impl Iterator<Item = (&str, &[String])> {
        self.0.iter().filter_map(|(name, files)| {
            let name = name.rsplit('/').next()?;
            let mut endings = name.rmatch_indices(['-', '.']).map(|(at, _)| &name[at + 1..]).chain([name]);
            Some((endings.find(|ending| !ending.is_empty() && self.find(ending) == Some(files))?, &files[..]))
        })
    }

    /// For a message. It is empty if there are none.
    pub fn choices(&self) -> String {
        Vec::from_iter(self.tagged().map(|(quant, _)| quant)).join(", ")
    }
}

/// From `name-00002-of-00003`, the name and the count.
fn without_shard(stem: &str) -> Option<(&str, usize)> {
    let (rest, count) = stem.rsplit_once("-of-")?;
    let (name, number) = rest.rsplit_once('-')?;
    number.parse::<usize>().ok().filter(|_| number.len() == 5).and(Some((name, count.parse().ok()?)))
}
