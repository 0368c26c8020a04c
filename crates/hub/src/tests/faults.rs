//! Connections and disks that fail.

use super::*;
use crate::http::ATTEMPTS;

fn offsets(rig: &Rig) -> Vec<usize> {
    rig.mock.requests(WEIGHTS).iter().map(|request| request.offset.unwrap_or(0)).collect()
}

#[test]
fn a_cancelled_download_resumes() {
    let rig = Rig::new(model());
    let result = rig.hub().pull(ID, &mut |_| true, &mut |at| if at.done > 1000 { Break(()) } else { Continue(()) });
    assert!(matches!(result, Err(Error::Cancelled)));
    let kept = fs::read(rig.weights_partial()).unwrap().len();
    rig.assert_pulls(&model());
    assert!(kept > 0);
    assert_eq!(offsets(&rig), [0, kept]);
}

#[test]
fn drops_are_retried_for_as_long_as_bytes_arrive() {
    let rig = Rig::new(model());
    rig.mock.on(WEIGHTS, |_, reply| reply.cut = Some(70_000));
    rig.assert_pulls(&model());
    assert_eq!(offsets(&rig), (0..9).map(|n| n * 70_000).collect::<Vec<_>>());
}

#[test]
fn servers_without_ranges_work() {
    for refuses in [false, true] {
        let rig = Rig::new(model());
        put(&rig.weights_partial(), &model()[WEIGHTS][..300_001]);
        rig.mock.on(WEIGHTS, move |request, reply| {
            *reply =
                if refuses && request.offset.is_some() { Reply::status(416) } else { Reply::ok(&model()[WEIGHTS][..]) }
        });
        rig.assert_pulls(&model());
        assert_eq!(offsets(&rig).len(), 1 + usize::from(refuses));
    }
}

#[test]
fn retries_end_when_nothing_new_arrives() {
    let rig = Rig::new(model());
    rig.mock.on(WEIGHTS, |_, reply| *reply = Reply { cut: Some(1000), ..Reply::ok(&model()[WEIGHTS][..]) });
    assert!(matches!(rig.pull(), Err(Error::Network { .. })));
    assert_eq!(offsets(&rig).len(), ATTEMPTS as usize);
    assert_eq!(fs::read(rig.weights_partial()).unwrap().len(), 1000);
}

#[test]
fn a_stall_times_out_and_a_slow_download_does_not() {
    let mut rig = Rig::new(model());
    rig.settings.stall_timeout = Duration::from_secs(2);
    rig.mock.on(WEIGHTS, |request, reply| match request.offset {
        None => (reply.cut, reply.stall) = (Some(1000), true),
        Some(_) => reply.pace = Duration::from_millis(250),
    });
    rig.assert_pulls(&model());
    assert_eq!(offsets(&rig), [0, 1000]);
}

#[test]
fn busy_servers_are_retried() {
    let rig = Rig::new(model());
    let mut statuses = [Some(503), Some(429), None].into_iter().cycle();
    rig.mock.on("", move |_, reply| {
        if let Some(status) = statuses.next().flatten() {
            *reply = Reply::status(status);
        }
    });
    rig.assert_pulls(&model());
    rig.mock.on("", |_, reply| *reply = Reply::status(503));
    assert!(matches!(rig.pull(), Err(Error::Network { .. })));
}

#[test]
fn wrong_bytes_never_become_a_blob() {
    for name in [TOKENIZER, WEIGHTS] {
        let rig = Rig::new(model());
        rig.mock.on(name, |_, reply| reply.body[3] ^= 1);
        assert!(matches!(rig.pull(), Err(Error::Checksum { file }) if file == name));
        assert!(!rig.repo("snapshots").join(COMMIT).join(name).exists());
        assert!(!rig.weights_blob().exists() && !rig.weights_partial().exists());
    }
}

#[test]
fn any_partial_file_leads_to_the_right_blob() {
    for (partial, requests) in [(vec![7; 100], 2), (vec![7; 700_000], 1), (model()[WEIGHTS].clone(), 0)] {
        let rig = Rig::new(model());
        put(&rig.weights_partial(), partial);
        rig.assert_pulls(&model());
        assert_eq!(offsets(&rig).len(), requests);
    }
}

#[test]
fn a_blob_that_was_cut_short_or_deleted_is_fetched_again() {
    let rig = Rig::new(model());
    rig.pull().unwrap();
    put(&rig.weights_blob(), &model()[WEIGHTS][..500]);
    #[cfg(unix)]
    assert_eq!(rig.hub().cached(ID), None);
    rig.assert_pulls(&model());
    fs::remove_file(rig.weights_blob()).unwrap();
    rig.assert_pulls(&model());
}

#[test]
fn disk_errors_are_told_apart() {
    let full = crate::error::at(Path::new("blob"))(std::io::ErrorKind::StorageFull.into());
    assert!(matches!(full, Error::DiskFull { .. }));
    let rig = Rig::new(model());
    put(&rig.settings.cache, "a file where the folder should be");
    assert!(matches!(rig.pull(), Err(Error::Io { .. })));
}
