//! Passwords and certificates.

use std::ops::RangeInclusive;

use berth_manifest::Diagnostic;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use rcgen::{CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, KeyPair};

use crate::memory::Issue;

const PASSWORD_LENGTHS: RangeInclusive<usize> = 8..=1024;

pub(crate) fn length_fault(length: usize) -> Option<String> {
    let (least, most) = PASSWORD_LENGTHS.into_inner();
    (!PASSWORD_LENGTHS.contains(&length)).then(|| format!("a password's length must be from {least} to {most}"))
}

/// Without the characters that are easily mistaken for each other, or that a shell or a URL reads.
const CLASSES: [&[u8]; 4] = [b"ABCDEFGHJKLMNPQRSTUVWXYZ", b"abcdefghijkmnopqrstuvwxyz", b"123456789", b"*-+."];

const DAY: SignedDuration = SignedDuration::from_hours(24);
const RENEWAL_DAYS: i64 = 30;

/// Starts with a letter and has each class of characters. Of those, every one is as likely.
pub(crate) fn password(length: usize, has_symbols: bool) -> Result<String, Diagnostic> {
    let classes = &CLASSES[..if has_symbols { 4 } else { 3 }];
    let (alphabet, mut random) = (classes.concat(), vec![0; 2 * length]);
    loop {
        getrandom::fill(&mut random).map_err(|error| Diagnostic::new(format!("cannot get random bytes: {error}")))?;
        let picked: Vec<u8> =
            random.iter().filter_map(|byte| alphabet.get(usize::from(byte % 64)).copied()).take(length).collect();
        let has_each_class = classes.iter().all(|class| picked.iter().any(|byte| class.contains(byte)));
        if picked.len() == length && picked[0].is_ascii_alphabetic() && has_each_class {
            return Ok(picked.into_iter().map(char::from).collect());
        }
    }
}

pub(crate) struct Certificate {
    pub(crate) pem: String,
    pub(crate) key: String,
    pub(crate) issue: Issue,
}

/// Self-signed, for a server or a client. Marketplace's apps expect an RSA key.
pub(crate) fn certificate(
    names: &[String],
    days: i64,
    is_rsa: bool,
    now: Timestamp,
) -> Result<Certificate, Diagnostic> {
    let failed = |error: &dyn std::fmt::Display| Diagnostic::new(format!("cannot make a certificate: {error}"));
    let midnight = |days: i64| {
        let date = TimeZone::UTC.to_datetime(now + DAY * days as i32).date();
        rcgen::date_time_ymd(date.year().into(), date.month() as u8, date.day() as u8)
    };
    let mut params = CertificateParams::new(names).map_err(|error| failed(&error))?;
    // From yesterday, for clocks that are behind.
    (params.not_before, params.not_after) = (midnight(-1), midnight(days));
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, format!("{:.64}", names.first().map_or("", String::as_str)));
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
    let key = KeyPair::generate_for(if is_rsa { &rcgen::PKCS_RSA_SHA256 } else { &rcgen::PKCS_ECDSA_P256_SHA256 });
    let key = key.map_err(|error| failed(&error))?;
    let expires = Timestamp::from_second(params.not_after.unix_timestamp()).map_err(|error| failed(&error))?;
    let pem = params.self_signed(&key).map_err(|error| failed(&error))?.pem();
    Ok(Certificate { pem, key: key.serialize_pem(), issue: Issue { names: names.to_vec(), expires } })
}

impl Issue {
    /// Why it has to be made again: in its last 30 days or the last third of its life, or for other names.
    pub(crate) fn reason_to_renew(&self, names: &[String], days: i64, now: Timestamp) -> Option<String> {
        let is_ending = self.expires.duration_since(now) < (DAY * days as i32 / 3).min(DAY * RENEWAL_DAYS as i32);
        let lacks_name =
            !names.iter().all(|name| self.names.contains(name)) || !self.names.iter().all(|name| names.contains(name));
        let ends = || format!("it expires on {}", self.expires.strftime("%Y-%m-%d"));
        is_ending.then(ends).or_else(|| lacks_name.then(|| "its names have changed".to_owned()))
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    #[test]
    fn passwords_differ_and_have_every_class() {
        let passwords = (0..200).map(|_| password(8, true).unwrap()).collect_vec();
        assert!(passwords.iter().all_unique());
        for password in passwords {
            assert!(
                password.len() == 8
                    && password.starts_with(char::is_alphabetic)
                    && !password.contains(['I', 'O', 'l', '0'])
            );
            assert!(CLASSES.iter().all(|class| password.bytes().any(|byte| class.contains(&byte))), "{password}");
        }
        assert!(password(1024, false).unwrap().chars().all(char::is_alphanumeric));
    }

    #[test]
    fn a_certificate_is_renewed_near_its_end() {
        let (names, now) = (["a.example.com".to_owned()], "2027-01-01T12:00:00Z".parse().unwrap());
        for (days, last_good_day) in [(365, 334), (9, 5)] {
            let issue = certificate(&names, days, false, now).unwrap().issue;
            assert_eq!(issue.reason_to_renew(&names, days, now + DAY * last_good_day), None);
            assert!(
                issue
                    .reason_to_renew(&names, days, now + DAY * (last_good_day + 1))
                    .unwrap()
                    .starts_with("it expires on 202")
            );
        }
    }
}
