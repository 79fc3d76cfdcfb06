//! The sandbox's keys, tokens and kubeconfigs.

use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;

use crate::Error;
use crate::error::IoContext;

/// The name of the sandbox's kubeconfig context.
pub const CONTEXT: &str = "berth-sandbox";

pub(crate) const ADMIN: &str = "admin";
pub(crate) const SYSTEM: &str = "system";

pub(crate) fn kubeconfig_name(user: &str) -> String {
    format!("{user}.kubeconfig")
}

pub(crate) fn write_private(path: &Path, text: &str) -> Result<(), Error> {
    let file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path);
    file.and_then(|mut file| file.write_all(text.as_bytes())).while_trying("write", path)
}

/// Makes everything anew for each start, except the key that has signed the stored service account tokens.
pub(crate) fn write_all(folder: &Path, port: u16) -> Result<(), Error> {
    let keys = |error: rcgen::Error| Error::Keys(error.to_string());
    if !folder.join("accounts.key").exists() {
        let key = rcgen::KeyPair::generate().map_err(keys)?;
        write_private(&folder.join("accounts.pub"), &key.public_key_pem())?;
        write_private(&folder.join("accounts.key"), &key.serialize_pem())?;
    }
    let server = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned(), "localhost".to_owned()]).map_err(keys)?;
    write_private(&folder.join("server.crt"), &server.cert.pem())?;
    write_private(&folder.join("server.key"), &server.signing_key.serialize_pem())?;

    let cluster = json!({
        "server": format!("https://127.0.0.1:{port}"),
        "certificate-authority-data": BASE64_STANDARD.encode(server.cert.pem()),
    });
    let mut tokens = String::new();
    for user in [ADMIN, SYSTEM] {
        let mut random = [0; 24];
        getrandom::fill(&mut random).map_err(|error| Error::Keys(error.to_string()))?;
        let token = hex::encode(random);
        tokens += &format!("{token},{user},{user},system:masters\n");
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": CONTEXT,
            "clusters": [{"name": CONTEXT, "cluster": cluster}],
            "users": [{"name": CONTEXT, "user": {"token": token}}],
            "contexts": [{"name": CONTEXT, "context": {"cluster": CONTEXT, "user": CONTEXT}}],
        });
        write_private(&folder.join(kubeconfig_name(user)), &format!("{kubeconfig:#}\n"))?;
    }
    write_private(&folder.join("tokens.csv"), &tokens)
}
