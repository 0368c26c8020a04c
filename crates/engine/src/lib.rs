//! An LLM inference engine whose replies do not depend on how they were scheduled.
//!
//! Load an [`Engine`], [`submit`](Engine::submit) requests to it from any number of threads, and read each
//! [`Reply`] as it is made. Requests are batched together, and each gets the same bits that it would get alone. An
//! [exact](EngineBuilder::exact) engine also gives the same bits on every device.
//!
//! ```no_run
#![doc = include_str!("../examples/chat.rs")]
//! ```

mod adapters;
mod beams;
mod builder;
mod ceilings;
mod device;
mod draft_model;
mod encoder;
mod engine;
mod error;
mod fit;
mod format;
mod guide;
mod image;
mod limits;
mod load;
mod message;
mod output;
mod pools;
mod precision;
mod prepare;
mod profile;
mod queue;
mod replay;
mod reply;
mod request;
mod sampling;
mod scheduling;
mod source;
mod speculative;
mod stats;
mod stream;
mod swap;
mod tool;
mod warm_up;
mod work;
mod worker;

pub use beams::EarlyStopping;
pub use builder::EngineBuilder;
pub use ceilings::{Ceilings, ceilings};
pub use device::{Device, DeviceInfo, Devices, UnusableDevice, devices};
pub use engine::{Engine, EngineInfo};
pub use error::{Error, ErrorKind};
pub use format::OutputFormat;
pub use image::Image;
pub use message::Message;
pub use precision::{KvCacheDtype, Quantization};
pub use profile::{OpTime, Profiler};
pub use replay::Replay;
pub use reply::{Completion, Event, Finish, FinishReason, Prefill, Reply, Token};
pub use request::Request;
pub use sampling::Sampling;
pub use scheduling::Scheduler;
pub use source::{CachedModel, Download, cached_models, check_model, delete_cached_model, pull};
pub use speculative::Speculative;
pub use stats::{Histogram, Stats};
pub use tool::{Tool, ToolCall, ToolChoice};
pub use worker::Canceller;
