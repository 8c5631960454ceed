//! `ringkv.h` is what cbindgen makes of the library. With `RECORD=1`, this rewrites it.

use std::fs;
use std::path::Path;

#[test]
fn the_header_is_up_to_date() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR"));
    let config = cbindgen::Config::from_file(source.join("cbindgen.toml")).unwrap();
    let builder = cbindgen::Builder::new()
        .with_config(config)
        .with_src(source.join("lib.rs"));
    let mut generated = Vec::new();
    builder.generate().unwrap().write(&mut generated);
    let generated = String::from_utf8(generated).unwrap();

    let header = source.join("ringkv.h");
    if std::env::var_os("RECORD").is_some() {
        fs::write(&header, &generated).unwrap();
    }
    assert!(
        generated.contains("ringkv_put_if("),
        "cbindgen has found no functions"
    );
    assert_eq!(
        fs::read_to_string(header).unwrap(),
        generated,
        "run this test with RECORD=1"
    );
}
