//! How a process reaches a store, and what it may spend on it.

use std::path::PathBuf;
use std::time::Duration;

/// By default nothing is cached, and there are no S3 credentials.
#[derive(Clone)]
pub struct Settings {
    /// The most memory that checked chunks take.
    pub memory_cache_bytes: u64,
    /// A local folder for copies of chunks, and for what an import into S3 has yet to upload.
    pub cache_folder: Option<PathBuf>,
    /// The most room that the copies take.
    pub cache_bytes: u64,
    /// How long a call waits for an S3 store that is failing.
    pub patience: Duration,
    /// Names and values as in the environment. Those that start with `AWS_` count.
    pub s3_variables: Vec<(String, String)>,
    /// A place that holds no store is an error, also for a call that would make one.
    pub must_exist: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            memory_cache_bytes: 0,
            cache_folder: None,
            cache_bytes: 0,
            patience: Duration::from_secs(30),
            s3_variables: Vec::new(),
            must_exist: false,
        }
    }
}
