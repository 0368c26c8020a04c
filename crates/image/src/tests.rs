//! Files that must be refused. Whether the pixels are transformers' is tested with the models that read them.

use std::{fs, path::Path};

use super::*;

fn read(name: &str) -> Vec<u8> {
    fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/images").join(name)).unwrap()
}

fn decode(bytes: &[u8]) -> Result<Picture, Error> {
    File::new(bytes.into())?.decode()
}

const FILES: [&str; 4] = ["palette.png", "tall-alpha.png", "rotated.jpg", "square.webp"];

#[test]
fn a_header_gives_the_upright_size() {
    assert_eq!(File::new(read("rotated.jpg").into()).unwrap().size(), Size { width: 45, height: 72 });
}

#[test]
fn limits_are_checked_from_the_header_alone() {
    let mut bytes = read("rotated.jpg");
    let frame = bytes.windows(2).position(|marker| marker == [0xff, 0xc0]).unwrap();
    for side in [9000u16, 60_000] {
        bytes[frame + 5..frame + 9].copy_from_slice([side.to_be_bytes(); 2].as_flattened());
        assert!(matches!(File::new(bytes.clone().into()), Err(Error::TooLarge(_))));
    }
    assert!(matches!(File::new(vec![0; MAX_BYTES + 1].into()), Err(Error::TooLong)));
    for other in [&b""[..], b"GIF89a", b"<svg/>"] {
        assert!(matches!(decode(other), Err(Error::Format)));
    }
}

#[test]
fn a_file_that_is_cut_short_is_refused() {
    for bytes in FILES.map(read) {
        assert!(matches!(decode(&bytes[..bytes.len() * 3 / 4]), Err(Error::Damaged(_))));
    }
}

#[test]
fn a_damaged_file_is_read_whole_or_refused() {
    let (mut random, mut refused) = (fastrand::Rng::with_seed(0), 0);
    for whole in FILES.map(read) {
        for _ in 0..150 {
            let mut bytes = whole.clone();
            bytes[random.usize(..whole.len().min(700))] ^= 1 << random.u8(..8);
            match decode(&bytes) {
                Ok(picture) => assert_eq!(picture.pixels().len(), picture.size().area()),
                Err(_) => refused += 1,
            }
        }
    }
    assert!((200..600).contains(&refused), "{refused}");
}

#[test]
fn one_colour_stays_one_colour_at_any_size() {
    let mut random = fastrand::Rng::with_seed(0);
    for filter in [Filter::Bilinear, Filter::Bicubic, Filter::Lanczos].repeat(30) {
        let [from, to] = [(); 2].map(|()| Size { width: random.usize(1..90), height: random.usize(1..90) });
        let resized = Picture { size: from, pixels: vec![[0, 77, 255]; from.area()] }.resized(to, filter);
        assert_eq!(resized.pixels, vec![[0, 77, 255]; to.area()]);
    }
}
