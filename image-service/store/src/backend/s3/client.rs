//! Setting up `object_store` from a URL and the `AWS_*` variables.

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::path::Path;
use object_store::{Certificate, ClientOptions, RetryConfig};
use url::Url;

use super::S3Error;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// The bucket and the prefix of `s3://BUCKET/PREFIX`.
pub(super) fn parse(url: &str) -> Option<(&str, Path)> {
    let (scheme, rest) = url.split_once("://")?;
    let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
    let allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    let valid = scheme.eq_ignore_ascii_case("s3")
        && bucket.starts_with(|c: char| c.is_ascii_alphanumeric())
        && bucket.chars().all(allowed);
    Some((bucket, Path::parse(prefix).ok().filter(|_| valid)?))
}

/// The `AWS_*` variables that are not empty, without the carriage return of an environment file.
struct Variables<'a>(BTreeMap<&'a str, &'a str>);

impl<'a> Variables<'a> {
    fn new(all: &'a [(String, String)]) -> Result<Self, S3Error> {
        let all = all.iter().map(|(name, value)| (&**name, value.trim()));
        let ours = all.filter(|(name, value)| name.starts_with("AWS_") && !value.is_empty());
        let variables = Self(ours.collect());
        // These go into headers and host names unchecked.
        let is_unfit = |(name, value): &(&&str, &&str)| match **name {
            "AWS_ACCESS_KEY_ID" | "AWS_SESSION_TOKEN" => value.contains(char::is_control),
            "AWS_REGION" | "AWS_DEFAULT_REGION" => {
                value.contains(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c))
            }
            _ => false,
        };
        let unfit = variables.0.iter().find(is_unfit).map(|it| it.0.to_string());
        unfit.map_or(Ok(variables), |name| Err(S3Error::Variable(name)))
    }

    fn get(&self, name: &str) -> Option<&'a str> {
        self.0.get(name).copied()
    }

    fn is(&self, name: &str, value: &str) -> bool {
        self.get(name)
            .is_some_and(|it| it.eq_ignore_ascii_case(value))
    }

    /// Whether they name a source of credentials. With none, object_store would ask the cloud's
    /// metadata address, which on a provisioning network may be anyone's.
    fn have_credentials(&self) -> bool {
        let sources: [&[&str]; 4] = [
            &["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"],
            &["AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"],
            &["AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"],
            &[
                "AWS_CONTAINER_CREDENTIALS_FULL_URI",
                "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
            ],
        ];
        let is_set = |names: &&[&str]| names.iter().all(|name| self.get(name).is_some());
        sources.iter().any(is_set) || self.is("AWS_EC2_METADATA_DISABLED", "false")
    }
}

fn options(variables: &Variables<'_>) -> Result<ClientOptions, S3Error> {
    let mut options = ClientOptions::new()
        .with_connect_timeout(CONNECT_TIMEOUT)
        .with_timeout_disabled();
    if let Some(path) = variables.get("AWS_CA_BUNDLE") {
        let unusable = |cause: &dyn ToString| S3Error::CaBundle(path.into(), cause.to_string());
        let text = fs::read_to_string(path).map_err(|it| unusable(&it))?;
        let pem = text.trim_start_matches('\u{FEFF}').as_bytes();
        let certificates = Certificate::from_pem_bundle(pem).map_err(|it| unusable(&it))?;
        if certificates.is_empty() {
            return Err(unusable(&"it holds no certificate"));
        }
        options = options.with_no_system_certificates(true);
        for certificate in certificates {
            options = options.with_root_certificate(certificate);
        }
    }
    Ok(options)
}

pub(super) fn build(bucket: &str, variables: &[(String, String)]) -> Result<AmazonS3, S3Error> {
    let variables = Variables::new(variables)?;
    let mut builder = AmazonS3Builder::new().with_client_options(options(&variables)?);
    for (name, value) in &variables.0 {
        if let Ok(key) = name.to_ascii_lowercase().parse() {
            builder = builder.with_config(key, *value);
        }
    }
    if let Some(endpoint) = variables.get("AWS_EC2_METADATA_SERVICE_ENDPOINT") {
        builder = builder.with_metadata_endpoint(endpoint.trim_end_matches('/'));
    }
    if variables.is("AWS_SKIP_SIGNATURE", "true") {
        builder = builder.with_access_key_id("").with_secret_access_key("");
    } else if !variables.have_credentials() {
        return Err(S3Error::NoCredentials);
    }

    let mut endpoints = [Key::S3Endpoint, Key::Endpoint].into_iter();
    if let Some(endpoint) = endpoints.find_map(|key| builder.get_config_value(&key)) {
        let url = Url::parse(&endpoint).map_err(|_| S3Error::Endpoint)?;
        builder = builder.with_config(Key::S3Endpoint, url.as_str().trim_end_matches('/'));
        builder = match url.scheme() {
            "http" => builder.with_allow_http(true),
            "https" => builder,
            _ => return Err(S3Error::Endpoint),
        };
    }

    #[expect(
        deprecated,
        reason = "ring has no post-quantum key exchange, but builds far faster"
    )]
    let provider = rustls::crypto::ring::default_provider();
    // Whoever was first has installed the same one.
    let _ = provider.install_default();
    // Only our own retries know whether an attempt that failed may have written all the same.
    let no_retries = RetryConfig {
        max_retries: 0,
        ..RetryConfig::default()
    };
    let built = builder
        .with_bucket_name(bucket)
        .with_retry(no_retries)
        .build();
    built.map_err(|error| S3Error::Client(error.to_string()))
}
