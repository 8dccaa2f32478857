//! Finds a model's files: in a folder, or on the Hugging Face hub.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use ureq::{
    Agent,
    tls::{RootCerts, TlsConfig, TlsProvider},
};

/// The path of `file` in `model`, which is a folder or a hub name. The hub's files are downloaded once.
pub fn file(model: &str, file: &str) -> Result<PathBuf> {
    if Path::new(model).is_dir() {
        return Ok(Path::new(model).join(file));
    }
    ensure!(is_hub_name(model), "`{model}` is neither a folder nor a hub name such as `owner/model`");
    let folder = cache()?.join(model);
    if !folder.join(file).exists() {
        let endpoint = setting("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into());
        let url = format!("{}/{model}/resolve/main/{file}", endpoint.trim_end_matches('/'));
        download(&url, &folder, file).with_context(|| format!("cannot download {url}"))?;
    }
    Ok(folder.join(file))
}

/// Parses a JSON file of `model`.
pub fn json<T: DeserializeOwned>(model: &str, name: &str) -> Result<T> {
    let path = file(model, name)?;
    let parse = || anyhow::Ok(serde_json::from_slice(&fs::read(&path)?)?);
    parse().with_context(|| format!("cannot read {}", path.display()))
}

fn is_hub_name(name: &str) -> bool {
    let is_word = |word: &str| {
        word.starts_with(|c: char| c.is_ascii_alphanumeric())
            && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    name.split_once('/').is_some_and(|(owner, model)| is_word(owner) && is_word(model))
}

fn setting(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn cache() -> Result<PathBuf> {
    let home = setting("HF_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cache/huggingface")));
    Ok(home.context("there is no home folder; set HF_HOME")?.join("opsmith"))
}

fn download(url: &str, folder: &Path, file: &str) -> Result<()> {
    let offline = setting("HF_HUB_OFFLINE").is_some_and(|on| ["1", "on", "yes", "true"].contains(&&*on.to_lowercase()));
    ensure!(!offline, "HF_HUB_OFFLINE is set");
    let seconds = setting("HF_HUB_DOWNLOAD_TIMEOUT").map_or(Ok(30), |text| text.parse::<u32>());
    let timeout = Some(Duration::from_secs(seconds.context("HF_HUB_DOWNLOAD_TIMEOUT is not in whole seconds")?.into()));
    // The system's certificates, so that mirrors and proxies that it trusts work.
    let tls = TlsConfig::builder().provider(TlsProvider::NativeTls).root_certs(RootCerts::PlatformVerifier).build();
    let config = Agent::config_builder().tls_config(tls).timeout_connect(timeout).timeout_recv_response(timeout);

    let mut request = config.build().new_agent().get(url);
    if let Some(token) = setting("HF_TOKEN") {
        request = request.header("Authorization", format!("Bearer {token}"));
    }
    eprintln!("downloading {url}");
    let mut body = request.call()?.into_body().into_reader();
    fs::create_dir_all(folder)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    io::copy(&mut body, &mut draft)?;
    draft.as_file().sync_all()?;
    draft.persist(folder.join(file))?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hub_name_is_two_plain_words() {
        assert!(is_hub_name("timm/resnet18.a1_in1k"));
        for name in ["", "resnet", "a/b/c", "../b", "a/..", "/b", "a/b?c"] {
            assert!(!is_hub_name(name), "{name}");
        }
    }
}
