//! Packs the program, its manual and its completions as an archive and as a Debian package.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::{licenses, printed, run, workspace};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "bash-completion/completions/berth"),
    ("fish", "fish/vendor_completions.d/berth.fish"),
    ("zsh", "zsh/vendor-completions/_berth"),
];

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Pack this program instead of a release build
    #[arg(long, value_name = "FILE")]
    program: Option<PathBuf>,
    /// [default: target/dist]
    #[arg(long, value_name = "FOLDER")]
    output: Option<PathBuf>,
}

pub(crate) fn pack(options: Options) -> Result<()> {
    if options.program.is_none() {
        run(crate::cargo().args(["build", "--release", "--locked", "--package", "berth"]))?;
    }
    let program = options.program.unwrap_or(crate::built("release")?.join("berth"));
    let (output, stage) = (options.output.unwrap_or(crate::built("dist")?), tempfile::tempdir()?);
    let root = stage.path().join("root");
    fs::create_dir_all(&output)?;
    lay_out(&program, &root.join("usr"))?;
    run(Command::new("chmod").args(["-R", "u=rwX,go=rX"]).arg(&root))?;

    let name = format!("berth-{VERSION}-{}-{}", std::env::consts::ARCH, std::env::consts::OS);
    let archive = output.join(format!("{name}.tar.gz"));
    let rename = format!("--transform=s,^usr,{name},");
    run(Command::new("tar")
        .args(["--owner=0", "--group=0", "--sort=name", &rename, "-czf"])
        .arg(&archive)
        .arg("-C")
        .args([&root, Path::new("usr")]))?;
    println!("{}\n{}", archive.display(), debian_package(&root, &output)?.display());
    Ok(())
}

fn lay_out(program: &Path, prefix: &Path) -> Result<()> {
    let (bin, share) = (prefix.join("bin"), prefix.join("share"));
    let (docs, man) = (share.join("doc/berth"), share.join("man/man1"));
    fs::create_dir_all(&bin).and(fs::create_dir_all(&docs))?;
    run(Command::new("strip").arg("-o").args([&bin.join("berth"), program]))?;
    std::os::unix::fs::symlink("berth", bin.join("kubectl-berth"))?;
    run(Command::new(program).arg("manual").arg(&man))?;
    run(Command::new("gzip").arg("-9nr").arg(&man))?;
    for (shell, file) in COMPLETIONS {
        let file = share.join(file);
        file.parent().map(fs::create_dir_all).transpose()?;
        fs::write(file, printed(Command::new(program).args(["completions", shell]))?)?;
    }
    run(Command::new("cp")
        .args(["-r", "README.md", "CHANGELOG.md", "LICENSE", "docs", "examples"])
        .arg(&docs)
        .current_dir(workspace()))?;
    Ok(fs::write(docs.join("THIRD-PARTY-NOTICES"), licenses::notices()?)?)
}

fn debian_package(root: &Path, output: &Path) -> Result<PathBuf> {
    let architecture = printed(Command::new("dpkg").arg("--print-architecture"))?.trim().to_owned();
    let library = printed(Command::new("getconf").arg("GNU_LIBC_VERSION"))?.replace("glibc", "").trim().to_owned();
    let control = format!(
        "Package: berth\nVersion: {VERSION}\nArchitecture: {architecture}\nMaintainer: The Berth project\n\
         Section: admin\nPriority: optional\nDepends: libc6 (>= {library}), libgcc-s1\nRecommends: ca-certificates\n\
         Description: Deploys applications to Kubernetes\n"
    );
    fs::create_dir(root.join("DEBIAN")).and_then(|()| fs::write(root.join("DEBIAN/control"), control))?;
    run(Command::new("chmod").arg("755").arg(root.join("DEBIAN")))?;
    let package = output.join(format!("berth_{VERSION}_{architecture}.deb"));
    printed(Command::new("dpkg-deb").args(["--root-owner-group", "-Zgzip", "--build"]).args([root, &package]))?;
    Ok(package)
}
