//! Gives the shared library the name under which it is installed.

fn main() {
    // mlua leaves its Lua out of static libraries.
    println!("cargo::rustc-link-lib=static:+bundle=lua5.1");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libringkv.so.0");
}
