//! Stop strings.

use lockstep_text::{Scanned, StopMatcher};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::support::seeded;

fn matcher(stops: &[&str]) -> StopMatcher {
    StopMatcher::new(stops.iter().map(|&stop| stop.into()).collect())
}

fn scanned(text: &str, stopped: bool) -> Scanned {
    Scanned { text: text.into(), stopped }
}

#[test]
fn no_piece_of_a_stop_leaks() {
    let mut matcher = matcher(&["4, 5, 6"]);
    let results = ["3, 4", ", 5", ", 6, 7", ", 8"].map(|piece| matcher.push(piece));
    assert_eq!(results, [scanned("3, ", false), scanned("", false), scanned("", true), scanned("", true)]);
    assert_eq!(matcher.finish(), "");
}

#[test]
fn held_text_is_released_on_a_mismatch_and_at_the_end() {
    let mut matcher = matcher(&["4, 5, 6", ""]);
    assert_eq!(matcher.push("4, 5"), scanned("", false));
    assert_eq!(matcher.push(", 4,"), scanned("4, 5, ", false));
    assert_eq!(matcher.finish(), "4,");
    assert_eq!(matcher.push(" 5, 6"), scanned(" 5, 6", false));
}

#[test]
fn a_stop_may_begin_in_passed_text_but_not_end_there() {
    let mut matcher = matcher(&["aba"]);
    assert_eq!(matcher.pass("xaba"), "xab");
    assert_eq!(matcher.push("ba"), scanned("", true));
}

/// What may be released once `text` has been seen, of which the first `passed` bytes cannot end a stop.
fn by_brute_force(stops: &[String], text: &str, passed: usize) -> Scanned {
    let stops = || stops.iter().filter(|stop| !stop.is_empty());
    for end in (passed + 1..=text.len()).filter(|&end| text.is_char_boundary(end)) {
        if let Some(len) = stops().filter(|stop| text[..end].ends_with(*stop)).map(String::len).max() {
            return scanned(&text[..end - len], true);
        }
    }
    let begins_a_stop = |tail: &str| stops().any(|stop| stop.starts_with(tail) && stop != tail);
    let held = text.char_indices().map(|(at, _)| at).find(|&at| begins_a_stop(&text[at..]));
    scanned(&text[..held.unwrap_or(text.len())], false)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, ..seeded() })]

    #[test]
    fn any_split_matches_brute_force(
        stops in vec("[aéè]{0,5}", 0..4),
        pieces in vec("[aéè]{0,4}", 0..10),
        passes in 0..4usize,
    ) {
        let mut matcher = StopMatcher::new(stops.clone());
        let (mut text, mut passed, mut released) = (String::new(), 0, Scanned::default());
        for (i, piece) in pieces.iter().enumerate() {
            text += piece;
            if i < passes {
                passed = text.len();
                released.text += &matcher.pass(piece);
            } else {
                let next = matcher.push(piece);
                released = scanned(&(released.text + &next.text), next.stopped);
            }
            prop_assert_eq!(&released, &by_brute_force(&stops, &text, passed));
        }
        prop_assert_eq!(matcher.finish(), if released.stopped { "" } else { &text[released.text.len()..] });
    }
}
