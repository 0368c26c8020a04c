//! Reads a CUBIN, which is a 64-bit ELF file: the PTX that `-lineinfo` embeds, and each kernel's register count.

use std::collections::HashMap;

use crate::error::{Result, error};

pub const MAGIC: &[u8; 4] = b"\x7fELF";
pub const HEADER_BYTES: usize = 64;
const SECTION_HEADER_BYTES: usize = 64;
const SYMBOL_BYTES: usize = 24;
/// In `.nv.info`, the format of a record that has a payload, and the attribute that gives a kernel's registers.
const SIZED_RECORD: u8 = 4;
const REGISTER_COUNT: u8 = 0x2f;

pub struct Cubin {
    pub ptx: String,
    /// Machine registers per thread, by kernel name.
    pub registers: HashMap<String, u32>,
}

/// Where the section table ends, which follows all the sections. The driver is given an image without its length.
pub fn length(header: &[u8]) -> Option<usize> {
    number(header, 0x28, 8)?.checked_add(number(header, 0x3c, 2)? * SECTION_HEADER_BYTES)
}

pub fn parse(image: &[u8]) -> Result<Cubin> {
    let sections = sections(image).ok_or_else(|| error!(InvalidImage, "the CUBIN is cut short or damaged"))?;
    let text = sections.get(".nv_debug_ptx_txt");
    let text = text.ok_or_else(|| error!(InvalidImage, "the CUBIN holds no PTX: compile it with -lineinfo"))?;
    let registers = registers(&sections).ok_or_else(|| error!(InvalidImage, "the CUBIN's .nv.info is damaged"))?;
    Ok(Cubin { ptx: String::from_utf8_lossy(text).replace('\0', "\n"), registers })
}

fn sections(image: &[u8]) -> Option<HashMap<&str, &[u8]>> {
    let table = image.get(number(image, 0x28, 8)?..length(image)?)?;
    let headers: Vec<_> = table.chunks_exact(SECTION_HEADER_BYTES).collect();
    let contents = |header: &[u8]| image.get(number(header, 0x18, 8)?..)?.get(..number(header, 0x20, 8)?);
    let names = contents(headers.get(number(image, 0x3e, 2)?)?)?;
    // A section of shared memory has a size and no contents.
    headers
        .iter()
        .map(|header| Some((string(names, number(header, 0, 4)?)?, contents(header).unwrap_or(&[]))))
        .collect()
}

fn registers(sections: &HashMap<&str, &[u8]>) -> Option<HashMap<String, u32>> {
    let mut counts = HashMap::new();
    let mut records = sections.get(".nv.info").copied().unwrap_or(&[]);
    while let [format, attribute, ..] = *records {
        let payload = if format == SIZED_RECORD { number(records, 2, 2)? } else { 0 };
        if (format, attribute) == (SIZED_RECORD, REGISTER_COUNT) {
            let name = number(sections.get(".symtab")?, number(records, 4, 4)? * SYMBOL_BYTES, 4)?;
            counts.insert(string(sections.get(".strtab")?, name)?.to_owned(), number(records, 8, 4)? as u32);
        }
        records = records.get(4 + payload..)?;
    }
    Some(counts)
}

fn number(bytes: &[u8], at: usize, size: usize) -> Option<usize> {
    Some(bytes.get(at..)?.get(..size)?.iter().rfold(0, |number, &byte| number << 8 | usize::from(byte)))
}

fn string(table: &[u8], at: usize) -> Option<&str> {
    std::ffi::CStr::from_bytes_until_nul(table.get(at..)?).ok()?.to_str().ok()
}
