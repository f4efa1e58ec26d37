//! Objects under a prefix of an S3 bucket.

mod client;
mod error;
mod probe;
mod retry;

use std::sync::atomic::AtomicBool;
use std::sync::{LazyLock, mpsc};
use std::time::Duration;
use std::{io, thread};

use futures_util::{StreamExt, stream};
use object_store::aws::AmazonS3;
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutMode, PutPayload, UpdateVersion};
use tokio::runtime::{Builder, Runtime};

pub use error::{S3Error, S3Fault};
pub(crate) use probe::PROBES;

use super::{Backend, Entry, Expect, Object, Visitor};
use crate::{Error, Settings};
use error::Failure;
use retry::Retries;

/// How long one attempt may take, for what is small and for what may be large.
const BRIEF: Duration = Duration::from_secs(10);
const LONG: Duration = Duration::from_secs(120);

/// Of its own, so that the store's blocking calls work on any thread, another runtime's too.
static RUNTIME: LazyLock<io::Result<Runtime>> = LazyLock::new(|| {
    let threads = thread::available_parallelism().map_or(1, |it| it.get().min(8));
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(threads).thread_name("s3");
    builder.enable_all().build()
});

pub(super) struct Bucket {
    url: String,
    client: AmazonS3,
    /// Empty, or with a slash at its end.
    prefix: String,
    runtime: &'static Runtime,
    retries: Retries,
    /// Whether conditional writes were seen to work.
    is_conditional: AtomicBool,
}

impl Bucket {
    pub fn new(location: &std::path::Path, settings: &Settings) -> Result<Self, Error> {
        let parsed = location.to_str().and_then(client::parse);
        // What comes before an `@` may be a login.
        let shown = match location.to_string_lossy().rsplit_once('@') {
            Some((_, rest)) => format!("...@{rest}"),
            None => location.display().to_string(),
        };
        let (bucket, prefix) = parsed.ok_or_else(|| Error::RemoteStore(shown.into()))?;
        let runtime = RUNTIME.as_ref();
        Ok(Self {
            url: location.display().to_string(),
            client: client::build(bucket, &settings.s3_variables)?,
            prefix: prefix
                .parts()
                .map(|it| format!("{}/", it.as_ref()))
                .collect(),
            runtime: runtime.map_err(|error| S3Error::Client(error.to_string()))?,
            retries: Retries::new(settings.patience),
            is_conditional: AtomicBool::new(false),
        })
    }

    fn path(&self, key: &str) -> Path {
        Path::parse(format!("{}{key}", self.prefix)).expect("keys are made of safe names")
    }

    /// Makes one attempt at a request.
    fn send<T, F>(&self, limit: Duration, request: impl FnOnce(AmazonS3) -> F) -> Result<T, Failure>
    where
        T: Send + 'static,
        F: Future<Output = object_store::Result<T>> + Send + 'static,
    {
        let (request, (reply, replied)) = (request(self.client.clone()), mpsc::sync_channel(1));
        let task = self
            .runtime
            .spawn(async move { reply.send(request.await).is_ok() });
        match replied.recv_timeout(limit) {
            Ok(result) => Ok(result?),
            Err(_) => {
                task.abort();
                Err(unanswered(limit))
            }
        }
    }

    /// `None` if there is no such key, or a condition did not hold.
    fn outcome<T>(&self, result: Result<T, Failure>) -> Result<Option<T>, Error> {
        match result {
            Ok(value) => Ok(Some(value)),
            Err(Failure::NoSuchKey | Failure::Precondition) => Ok(None),
            Err(Failure::Fault(fault)) => Err(self.failed(fault)),
        }
    }

    fn failed(&self, fault: S3Fault) -> Error {
        let store = self.url.clone();
        S3Error::Request { store, fault }.into()
    }

    fn get(&self, key: &str) -> Result<Object, Failure> {
        let path = self.path(key);
        let answer = self.send(BRIEF, |client| async move { client.get(&path).await })?;
        let (tag, limit) = (answer.meta.e_tag.clone(), limit_for(answer.meta.size));
        let bytes = self.send(limit, |_| answer.bytes())?.to_vec();
        Ok(Object { bytes, tag })
    }

    fn put(&self, key: &str, bytes: &[u8], expect: Expect<'_>) -> Result<bool, Error> {
        let mode = match expect {
            Expect::Anything => PutMode::Overwrite,
            Expect::Nothing => PutMode::Create,
            Expect::Unchanged(object) => PutMode::Update(UpdateVersion {
                e_tag: object.tag.clone(),
                version: None,
            }),
        };
        let (payload, mut attempts) = (PutPayload::from(bytes.to_vec()), 0);
        let result = self.retries.run(|| {
            attempts += 1;
            let (path, payload, mode) = (self.path(key), payload.clone(), mode.clone());
            self.send(limit_for(bytes.len() as u64), |client| async move {
                client.put_opts(&path, payload, mode.into()).await
            })
        });
        match (self.outcome(result)?, expect) {
            (Some(_), _) => Ok(true),
            (None, Expect::Anything) => Err(self.failed(S3Fault::Refused("no write".into()))),
            // What is in the way may be an earlier attempt of ours, whose answer was lost.
            (None, _) => Ok(attempts > 1 && self.read(key)?.is_some_and(|it| it.bytes == bytes)),
        }
    }
}

fn unanswered(limit: Duration) -> Failure {
    let cause = format!("no answer within {} s", limit.as_secs());
    Failure::Fault(S3Fault::Failing(cause))
}

fn limit_for(bytes: u64) -> Duration {
    if bytes > 1 << 20 { LONG } else { BRIEF }
}

impl Backend for Bucket {
    fn read(&self, key: &str) -> Result<Option<Object>, Error> {
        self.outcome(self.retries.run(|| self.get(key)))
    }

    fn read_now(&self, key: &str) -> Result<Option<Object>, Error> {
        self.outcome(self.retries.once(|| self.get(key)))
    }

    fn write(&self, key: &str, bytes: &[u8], expect: Expect<'_>) -> Result<bool, Error> {
        self.ensure_conditional_writes()?;
        self.put(key, bytes, expect)
    }

    fn delete(&self, key: &str) -> Result<bool, Error> {
        // S3 does not tell what a delete found, and its answer to HEAD does not tell what is missing.
        let existed = self.read(key)?.is_some();
        if existed {
            self.discard(&[key.into()])?;
        }
        Ok(existed)
    }

    fn discard(&self, keys: &[String]) -> Result<(), Error> {
        let mut abandoned = None;
        let result = self.retries.run(|| {
            let paths: Vec<_> = keys.iter().map(|key| Ok(self.path(key))).collect();
            let answer = self.send(LONG, |client| async move {
                Ok(client
                    .delete_stream(stream::iter(paths).boxed())
                    .collect()
                    .await)
            });
            let results: Vec<_> = answer.inspect_err(|_| abandoned = Some(unanswered(LONG)))?;
            let mut failures = results
                .into_iter()
                .filter_map(Result::err)
                .map(Failure::from);
            let fault = failures.find(|it| matches!(it, Failure::Fault(_)));
            fault.map_or(Ok(()), Err)
        });
        // An attempt that we stopped waiting for may yet take effect, whatever a later one says.
        self.outcome(abandoned.map_or(result, Err)).map(drop)
    }

    fn walk(&self, prefix: &str, visit: Visitor<'_>) -> Result<(), Error> {
        let mut options = PaginatedListOptions::default();
        loop {
            let result = self.retries.run(|| {
                let (prefix, options) = (format!("{}{prefix}/", self.prefix), options.clone());
                self.send(LONG, |client| async move {
                    client.list_paginated(Some(&prefix), options).await
                })
            });
            let page = self.outcome(result)?;
            let page = page.ok_or_else(|| self.failed(S3Fault::Refused("no listing".into())))?;
            for object in page.result.objects {
                if let Some(key) = object.location.as_ref().strip_prefix(&self.prefix) {
                    visit(Entry {
                        key: key.into(),
                        bytes: object.size,
                        modified: object.last_modified.into(),
                    })?;
                }
            }
            options.page_token = page.page_token;
            if options.page_token.is_none() {
                return Ok(());
            }
        }
    }
}
