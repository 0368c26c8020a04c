//! The rules for the messages of a Harmony reply that follow its thinking. A call is always the reply's last message.

use super::lark::{Lark, literal};
use crate::{
    Start,
    chat::tags::harmony::{CHANNEL, CONSTRAIN, END, MESSAGE, START},
};

/// Between one message's end and the next one's channel or recipient.
pub(super) fn next_message() -> String {
    literal(&format!("{START}assistant"))
}

/// The header of a call. Templates put the recipient before the channel, and the model puts it after.
pub(super) fn call_header(name: &str) -> String {
    let (recipient, channel) = (format!(" to=functions.{name}"), format!("{CHANNEL}commentary"));
    let [before, after] = [format!("{recipient}{channel}"), format!("{channel}{recipient}")].map(|way| literal(&way));
    format!("({before} | {after}) {}", end_of_header())
}

/// The body of the rule for an answer, or for one of `calls`, which are `required` or not.
pub(super) fn answer(
    lark: &mut Lark,
    start: Start,
    format: Option<String>,
    calls: Option<&str>,
    required: bool,
) -> String {
    let is_free = format.is_none();
    let body = format.unwrap_or_else(|| format!("{}?", lark.without(END)));
    // A reply that continues a message is past that message's header.
    let (header, to_call) = match start {
        Start::Answer => (String::new(), format!("{} {}", literal(END), next_message())),
        _ => (format!("{} {}", literal(&format!("{CHANNEL}final")), end_of_header()), String::new()),
    };
    match calls {
        None => format!("{header} {body}"),
        Some(calls) if required => format!("{to_call} {calls}"),
        Some(calls) if !is_free => format!("{to_call} {calls} | {header} {body}"),
        Some(calls) => {
            let remark = format!("{} {}", lark.until(END), next_message());
            let lead = match start {
                Start::Answer => remark,
                _ => format!("({} {remark})?", literal(&format!("{CHANNEL}commentary{MESSAGE}"))),
            };
            format!("{lead} {calls} | {header} {body}")
        }
    }
}

fn end_of_header() -> String {
    let kinds = [String::new(), " json".into(), format!("{CONSTRAIN}json"), format!(" {CONSTRAIN}json")];
    format!("({})", kinds.map(|kind| literal(&(kind + MESSAGE))).join(" | "))
}
