//! A host behind any provider block, reached with Terraform or without.

use std::sync::Arc;

use davkeep_testkit::{Bed, Result};
use davkeep_tests::builder;
use serde_json::{Value, json};
use terraform_provider_remotefs::connect;
use terraform_provider_remotefs::remote::{self, Content, Read, Remote, RemotePath, WriteOptions};

/// Direct access to a host's files, without Terraform.
pub(crate) struct RemoteHost {
    pub(crate) remote: Arc<dyn Remote>,
    runtime: tokio::runtime::Runtime,
}

impl RemoteHost {
    pub(crate) fn new(provider: &Value) -> Self {
        Self {
            remote: connect(provider.clone()).unwrap(),
            runtime: tokio::runtime::Runtime::new().unwrap(),
        }
    }

    pub(crate) fn run<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime.block_on(work)
    }

    pub(crate) fn write(
        &self,
        path: &str,
        bytes: impl Into<Vec<u8>>,
    ) -> remote::Result<Option<String>> {
        self.run(self.remote.write(
            &at(path),
            &Content::from(bytes.into()),
            &WriteOptions::default(),
        ))
    }

    pub(crate) fn read(&self, path: &str) -> remote::Result<Option<Vec<u8>>> {
        let mut bytes = Vec::new();
        if self.run(self.remote.read(&at(path), None, &mut bytes))? == Read::Absent {
            return Ok(None);
        }
        Ok(Some(bytes))
    }

    pub(crate) fn names(&self, path: &str) -> Vec<String> {
        self.run(self.remote.list(&at(path)))
            .unwrap()
            .unwrap()
            .into_iter()
            .map(|member| member.name)
            .collect()
    }

    pub(crate) fn is_directory(&self, path: &str) -> Option<bool> {
        self.run(self.remote.stat(&at(path)))
            .unwrap()
            .map(|stat| stat.is_directory)
    }
}

pub(crate) fn at(path: &str) -> RemotePath {
    path.parse().unwrap()
}

/// A bed whose provider block is `provider`.
pub(crate) fn bed_for(scenario: &str, provider: &Value) -> Result<Bed> {
    let bed = builder(scenario).without_init().start()?;
    let _ = std::fs::remove_file(bed.path("provider.tf"));
    bed.write(
        "provider.tf.json",
        json!({ "provider": { "remotefs": provider } }).to_string(),
    )?;
    bed.run(["init"])?;
    Ok(bed)
}
