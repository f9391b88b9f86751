//! Whom a TLS connection trusts, and how memtide proves who it is.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{AlertDescription, CertificateError, ClientConfig, Error, RootCertStore};
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};

/// Files in PEM. They are read anew for each connection, so a renewal needs no restart.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TlsFiles {
    /// Replaces the system's authorities.
    pub authorities: Option<PathBuf>,
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

impl TlsFiles {
    pub fn for_tcp(&self) -> Result<ClientConfig> {
        self.checked(&self.authorities()?)
    }

    pub fn for_http(&self) -> Result<TlsConfig> {
        let authorities = self.authorities()?;
        // ureq panics on a key that does not fit its certificate.
        self.checked(&authorities)?;
        let convert = |list: Vec<CertificateDer>| -> Vec<_> {
            list.iter().map(|der| Certificate::from_der(der).to_owned()).collect()
        };
        let identity = match self.identity()? {
            Some((certificate, key)) => Some(ClientCert::new_with_certs(
                &convert(certificates(certificate)?),
                PrivateKey::from_pem(&read(key)?)?,
            )),
            None => None,
        };
        Ok(TlsConfig::builder()
            .unversioned_rustls_crypto_provider(provider())
            .root_certs(RootCerts::new_with_certs(&convert(authorities)))
            .client_cert(identity)
            .build())
    }

    fn checked(&self, authorities: &[CertificateDer<'static>]) -> Result<ClientConfig> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(authorities.iter().cloned());
        match &self.authorities {
            _ if !roots.is_empty() => {}
            Some(path) => bail!("{} has no valid certificate", path.display()),
            None => {
                bail!("this host trusts no authority: install ca-certificates, or give --tls-ca")
            }
        }
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots);
        let Some((certificate, key)) = self.identity()? else {
            return Ok(builder.with_no_client_auth());
        };
        // The parser's own error may quote the key.
        let secret = PrivateKeyDer::from_pem_slice(&read(key)?)
            .map_err(|_| anyhow!("{} has no unencrypted private key in PEM", key.display()))?;
        builder.with_client_auth_cert(certificates(certificate)?, secret).with_context(|| {
            format!("the key in {} does not fit {}", key.display(), certificate.display())
        })
    }

    fn authorities(&self) -> Result<Vec<CertificateDer<'static>>> {
        match &self.authorities {
            Some(path) => certificates(path),
            None => Ok(rustls_native_certs::load_native_certs().certs),
        }
    }

    fn identity(&self) -> Result<Option<(&Path, &Path)>> {
        ensure!(
            self.certificate.is_some() == self.key.is_some(),
            "a client certificate and its key go together: give both --tls-cert and --tls-key"
        );
        Ok(self.certificate.as_deref().zip(self.key.as_deref()))
    }
}

#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but AWS-LC is far slower to build"
)]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&read(path)?).collect();
    let found = found.ok().filter(|found| !found.is_empty());
    found.with_context(|| format!("{} has no certificate in PEM", path.display()))
}

/// Puts the cause and the remedy before an error of TLS. Any other stays as it is.
pub fn explain(error: io::Error) -> anyhow::Error {
    use AlertDescription::*;
    let cause = match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(Error::InvalidCertificate(
            CertificateError::UnknownIssuer | CertificateError::BadSignature,
        )) => "no trusted authority signed its certificate (--tls-ca names one)",
        Some(Error::InvalidCertificate(_)) => "its certificate is refused",
        Some(Error::AlertReceived(CertificateRequired)) => {
            "it wants a client certificate (--tls-cert and --tls-key)"
        }
        Some(Error::AlertReceived(BadCertificate | UnknownCA | CertificateExpired)) => {
            "it refuses memtide's client certificate"
        }
        Some(Error::InvalidMessage(_)) => "it does not speak TLS",
        _ => return error.into(),
    };
    anyhow::Error::new(error).context(cause)
}
