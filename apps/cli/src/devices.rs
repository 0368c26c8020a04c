//! `lockstep devices`: what `--device` can name, best first.

use crate::{Error, output};

pub fn execute() -> Result<(), Error> {
    lockstep::devices().iter().enumerate().try_for_each(|(rank, info)| {
        let remark = match rank {
            0 => " (the default)",
            _ if info.software => " (software: slow, and used only when named)",
            _ => "",
        };
        output::print(&format!("{:<8}{}{remark}\n", info.device, info.name))
    })
}
