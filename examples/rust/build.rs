//! Runs fusec, and builds its kernels into a static library. FUSEC, FUSEC_ARCH, NVCC and CXX override the defaults.
use std::{env, fs, path::PathBuf, process::Command};

fn setting(name: &str, default: &str) -> String {
    println!("cargo::rerun-if-env-changed={name}");
    env::var(name).unwrap_or(default.into())
}

/// Gives what it prints.
fn run(command: &mut Command) -> String {
    let done = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(done.status.success(), "{}", String::from_utf8_lossy(&done.stderr));
    String::from_utf8_lossy(&done.stdout).into_owned()
}

fn main() {
    let out = PathBuf::from(env::var_os("OUT_DIR").unwrap());
    let (fusec, arch) = (setting("FUSEC", "fusec"), setting("FUSEC_ARCH", "sm_90"));
    run(Command::new(&fusec)
        .args(["model.fus", "--rust", "--arch", &arch, "-MD", "-MP", "-MT", "model", "-o"])
        .arg(out.join("model.cu")));

    // With -MP, the depfile has a line `import.fus:` for each import.
    println!("cargo::rerun-if-changed=model.fus");
    for import in fs::read_to_string(out.join("model.d")).unwrap().lines().filter_map(|line| line.strip_suffix(':')) {
        println!("cargo::rerun-if-changed={}", import.replace("\\ ", " "));
    }

    if cfg!(feature = "emulator") {
        // The flags are quoted for a shell. The emulator's CUDA functions are inline, so runtime.c exports them.
        let flags = run(Command::new(&fusec).arg("--cpu-flags"));
        let (cxx, flags) = (setting("CXX", "c++"), flags.trim());
        let script = format!(
            "{cxx} -std=c++17 -O1 -fPIC {flags} -x c++ -c \"$0/model.cu\" -o \"$0/model.o\" &&
             {cxx} -fPIC {flags} -x c -c src/runtime.c -o \"$0/runtime.o\" &&
             ar rcs \"$0/libmodel.a\" \"$0/model.o\" \"$0/runtime.o\""
        );
        run(Command::new("sh").args(["-c", &script]).arg(&out));
    } else {
        let nvcc = setting("NVCC", "nvcc");
        let target = format!("-gencode=arch={},code={arch}", arch.replace("sm_", "compute_"));
        run(Command::new(&nvcc).args([&target, "-O3", "-Xcompiler=-fPIC", "--lib", "src/runtime.c"]).args([
            out.join("model.cu"),
            "-o".into(),
            out.join("libmodel.a"),
        ]));
        println!("cargo::rustc-link-search={}/lib64", setting("CUDA_HOME", "/usr/local/cuda"));
    }
    println!("cargo::rerun-if-changed=src/runtime.c");
    println!("cargo::rustc-link-search={}", out.display());
    println!("cargo::rustc-link-lib=static=model");
    if !cfg!(feature = "emulator") {
        println!("cargo::rustc-link-lib=cudart_static");
        println!("cargo::rustc-link-lib=cublasLt");
    }
    println!("cargo::rustc-link-lib=stdc++");
}
