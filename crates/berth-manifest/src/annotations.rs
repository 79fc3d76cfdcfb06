//! Those that more than one crate reads or writes.

pub const DEPENDS_ON: &str = "berth.dev/depends-on";
pub const HELM_HOOK: &str = "helm.sh/hook";
pub const WAIT: &str = "berth.dev/wait";
