//! `lockstep devices`: what `--device` can name, best first, and what keeps any other device from being used.

use crate::{Error, output};

pub fn execute() -> Result<(), Error> {
    let devices = lockstep::devices();
    devices.usable.iter().enumerate().try_for_each(|(rank, info)| {
        let remark = match rank {
            0 => " (the default)",
            _ if info.software => " (software: slow, and used only when named)",
            _ => "",
        };
        output::print(&format!("{:<8}{}{remark}\n", info.device, info.name))
    })?;
    devices
        .unusable
        .iter()
        .try_for_each(|unusable| output::print(&format!("{:<8}unavailable: {}\n", unusable.device, unusable.reason)))
}
