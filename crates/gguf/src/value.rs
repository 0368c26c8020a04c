//! The types that a key can be read as. Writers differ in the widths that they give numbers, so any width will do.

use crate::cursor::{ARRAY, Cursor, STRING, scalar_size};

/// What a key can be read as.
pub trait Value: Sized {
    /// For a message, after "is not".
    fn description() -> String;

    /// `None` if the value, whose type is `kind`, is something else.
    #[doc(hidden)]
    fn read(cursor: &mut Cursor<'_>, kind: u32) -> Option<Self>;
}

impl Value for u64 {
    fn description() -> String {
        "a whole number from 0 up".into()
    }

    fn read(cursor: &mut Cursor<'_>, kind: u32) -> Option<Self> {
        let size = scalar_size(kind).ok()?;
        let number = cursor.number(size).ok()?;
        (matches!(kind, 0 | 2 | 4 | 10) || matches!(kind, 1 | 3 | 5 | 11) && number >> (8 * size - 1) == 0)
            .then_some(number)
    }
}

impl Value for f64 {
    fn description() -> String {
        "a number".into()
    }

    fn read(cursor: &mut Cursor<'_>, kind: u32) -> Option<Self> {
        let number = match kind {
            6 => f32::from_bits(cursor.u32().ok()?).into(),
            12 => f64::from_bits(cursor.number(8).ok()?),
            _ => u64::read(cursor, kind)? as f64,
        };
        (!number.is_nan()).then_some(number)
    }
}

impl Value for bool {
    fn description() -> String {
        "true or false".into()
    }

    fn read(cursor: &mut Cursor<'_>, kind: u32) -> Option<Self> {
        cursor.number(1).ok().filter(|_| kind == 7).map(|byte| byte != 0)
    }
}

impl Value for String {
    fn description() -> String {
        "text".into()
    }

    fn read(cursor: &mut Cursor<'_>, kind: u32) -> Option<Self> {
        cursor.string().ok().filter(|_| kind == STRING).map(|bytes| String::from_utf8_lossy(bytes).into_owned())
    }
}

impl<T: Value> Value for Vec<T> {
    fn description() -> String {
        format!("a list in which each is {}", T::description())
    }

    fn read(cursor: &mut Cursor<'_>, kind: u32) -> Option<Self> {
        let kind = cursor.u32().ok().filter(|_| kind == ARRAY)?;
        (0..cursor.number(8).ok()?).map(|_| T::read(cursor, kind)).collect()
    }
}
