//! The meaning of the environment, given as a table.

use super::*;

fn read(vars: &[(&str, &str)], home: Option<&Path>) -> Result<Settings, Error> {
    let lookup = |name: &str| vars.iter().find(|var| var.0 == name).map(|var| var.1.into());
    Settings::from_vars(&lookup, home.map(Path::to_owned))
}

#[test]
fn the_most_specific_cache_variable_wins() {
    let home = tempfile::tempdir().unwrap();
    let mut vars = vec![("NAME", "n")];
    for (var, cache) in [
        (("HF_HOME", ""), ".cache/huggingface/hub"),
        (("XDG_CACHE_HOME", "~/x"), "x/huggingface/hub"),
        (("HF_HOME", "~/$NAME/${NAME}a/$UNSET"), "n/na/$UNSET/hub"),
        (("HUGGINGFACE_HUB_CACHE", "~/old"), "old"),
        (("HF_HUB_CACHE", "~/new"), "new"),
    ] {
        vars.insert(0, var);
        assert_eq!(read(&vars, Some(home.path())).unwrap().cache, home.path().join(cache));
    }
    assert!(matches!(read(&[], None), Err(Error::Setting { .. })));
}

#[test]
fn the_token_variable_beats_the_token_file() {
    let home = tempfile::tempdir().unwrap();
    let token = |vars| read(vars, Some(home.path())).unwrap().token;
    assert_eq!(token(&[]), None);
    put(&home.path().join(".cache/huggingface/token"), "saved\r\n");
    assert_eq!(token(&[("HF_TOKEN", " ")]).unwrap(), "saved");
    assert_eq!(token(&[("HF_TOKEN", "given\n")]).unwrap(), "given");
    assert_eq!(token(&[("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")]), None);
}

#[test]
fn network_variables_are_read() {
    let home = tempfile::tempdir().unwrap();
    let with = |name, value| read(&[(name, value)], Some(home.path())).unwrap();
    assert!(with("HF_HUB_OFFLINE", "Yes").offline && with("TRANSFORMERS_OFFLINE", "1").offline);
    assert!(!with("HF_HUB_OFFLINE", "0").offline);
    assert_eq!(with("HF_ENDPOINT", "http://mirror.test").endpoint, "http://mirror.test");
    assert_eq!(with("HF_HUB_DOWNLOAD_TIMEOUT", "90").stall_timeout, Duration::from_secs(90));
}

#[test]
fn bad_settings_are_refused_without_quoting_them() {
    let token = Some(format!("{TOKEN}\nx"));
    for settings in [Settings::new("c", TOKEN), Settings { token, ..Settings::new("c", "http://mirror.test") }] {
        let error = Hub::new(settings).err().unwrap();
        assert!(matches!(error, Error::Setting { .. }) && !error.to_string().contains(TOKEN));
    }
}

#[test]
fn the_hub_and_its_errors_cross_threads() {
    fn check<T: Send + Sync>() {}
    check::<Hub>();
    check::<Error>();
}
