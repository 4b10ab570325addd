//! An attachment is a session of its own until a message takes it into its thread.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use callspec_core::store::{Change, Expect, List, Session, SessionStoreExt, Write};
use callspec_core::{Error, Media, MediaSource, Result};
use callspec_http_server::{self as server, Refusal, Reply, header};
use callspec_util::media::{self, MediaType};
use http::{HeaderValue, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::service::Visit;
use crate::threads::{created_at, decode, put};
use crate::{Answer, new_id, refuse};

const PREFIX: &str = "chatkit-upload:";
/// The log of attachments by id, in an upload's session and in a thread's.
pub(crate) const FILES: &str = "chatkit.files";
const MAX_PER_MESSAGE: usize = 10;
/// Past this many that no message has taken, a user's oldest goes.
const MAX_UNSENT: u32 = 50;
const MAX_NAME_CHARS: usize = 255;

#[derive(Serialize, Deserialize)]
pub(crate) struct File {
    pub(crate) id: String,
    pub(crate) name: String,
    mime_type: String,
    /// `None` until it is uploaded.
    base64: Option<std::sync::Arc<str>>,
}

impl File {
    pub(crate) fn media(&self) -> Media {
        let source = MediaSource::Base64(self.base64.clone().unwrap_or_default());
        Media::new(&self.mime_type, source).named(&self.name)
    }

    pub(crate) fn put(&self) -> Change {
        put(FILES, &self.id, self)
    }

    fn bytes(&self) -> usize {
        self.base64
            .as_ref()
            .map_or(0, |data| data.trim_end_matches('=').len() * 3 / 4)
    }

    fn kind(&self) -> Option<MediaType> {
        MediaType::portable(&self.mime_type)
    }
}

pub(crate) fn upload_session(id: &str) -> String {
    format!("{PREFIX}{id}")
}

impl<T: Answer> Visit<T> {
    pub(crate) async fn announce(&self, name: String, size: u64, mime_type: &str) -> Result<Value> {
        let mime_type = Media::bytes(mime_type, []).mime_type;
        let file = File {
            id: new_id("atc"),
            name: name.chars().take(MAX_NAME_CHARS).collect(),
            mime_type,
            base64: None,
        };
        let limit = self.config.options.max_attachment_bytes;
        if file.kind().is_none() {
            let allowed = media::PORTABLE.map(|known| known.name).join(", ");
            let why = format!("attachments may be {allowed}");
            return refuse(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, why));
        }
        if size > limit as u64 {
            let why = format!("an attachment has at most {limit} bytes");
            return refuse(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, why));
        }

        self.evict_oldest_unsent().await?;
        let write = Write {
            owner: Some(self.threads.user.clone()),
            expect: Expect::Absent,
            ..Write::new(upload_session(&file.id), vec![file.put()])
        };
        self.threads.store.write(&write).await?;

        let mut attachment = self.describe(&file, None);
        attachment["upload_descriptor"] =
            json!({ "url": self.url_of(&file, None), "method": "PUT", "headers": {} });
        Ok(attachment)
    }

    /// Leaves room for one more upload within [`MAX_UNSENT`].
    async fn evict_oldest_unsent(&self) -> Result<()> {
        let store = &self.threads.store;
        let newest_first = List {
            owner: Some(self.threads.user.clone()),
            prefix: PREFIX.into(),
            descending: true,
            ..List::first(2 * MAX_UNSENT)
        };
        let unsent = store.list(&newest_first).await?;
        for stale in unsent.iter().skip(MAX_UNSENT as usize - 1) {
            store.delete(&stale.id).await?;
        }
        Ok(())
    }

    pub(crate) async fn upload(&self, bytes: Bytes) -> Result<Reply> {
        let id = self.parameter("attachment").unwrap_or_default();
        let (session, mut file) = self.unsent(id).await?;
        // A provider that refused it would refuse every later turn of the thread too.
        let matches_type = file
            .kind()
            .is_some_and(|kind| bytes.starts_with(kind.signature));
        if !matches_type {
            return refuse(Refusal::new(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                format!("the file is not {}", file.mime_type),
            ));
        }
        file.base64 = Some(BASE64_STANDARD.encode(bytes).into());
        let write = Write {
            expect: Expect::Version(session.version),
            ..Write::new(session.id, vec![file.put()])
        };
        self.threads.store.write(&write).await?;
        Ok(server::json(StatusCode::OK, &self.describe(&file, None)))
    }

    pub(crate) async fn download(&self) -> Result<Reply> {
        let id = self.parameter("attachment").unwrap_or_default();
        let file = match self.parameter("thread") {
            Some(thread) => {
                let session = self.threads.open(thread).await?;
                self.file(&session.id, id).await?
            }
            None => self.unsent(id).await?.1,
        };
        let Some((kind, data)) = file.kind().zip(file.base64) else {
            return refuse(Refusal::not_found("attachment"));
        };
        let bytes = BASE64_STANDARD.decode(&*data).map_err(Error::other)?;
        let mut reply = server::bytes(kind.name, bytes);
        let headers = reply.headers_mut();
        headers.insert(
            "content-security-policy",
            HeaderValue::from_static("sandbox"),
        );
        headers.insert("cache-control", HeaderValue::from_static("no-store"));
        Ok(reply)
    }

    pub(crate) async fn discard(&self, id: &str) -> Result<()> {
        let (session, _) = self.unsent(id).await?;
        self.threads.store.delete(&session.id).await?;
        Ok(())
    }

    /// The uploads that a new message names.
    pub(crate) async fn uploads(&self, ids: &[String]) -> Result<Vec<File>> {
        if ids.len() > MAX_PER_MESSAGE {
            return refuse(Refusal::bad_request(format!(
                "a message has at most {MAX_PER_MESSAGE} attachments"
            )));
        }
        let mut files = Vec::new();
        for id in ids {
            let (_, file) = self.unsent(id).await?;
            if file.base64.is_none() {
                return refuse(Refusal::bad_request(format!("{id} has not been uploaded")));
            }
            files.push(file);
        }
        Ok(files)
    }

    /// A thread holds no more attachments than one message may.
    pub(crate) async fn check_room(&self, session: &str, new: &[File]) -> Result<()> {
        let mut total: usize = new.iter().map(File::bytes).sum();
        if !new.is_empty() {
            for entry in self.threads.store.read_all(session, FILES).await? {
                total += decode::<File>(&entry)?.bytes();
            }
        }
        let max_attachment_bytes = self.config.options.max_attachment_bytes;
        let limit = max_attachment_bytes.saturating_mul(MAX_PER_MESSAGE);
        if total > limit {
            let why = format!("a thread holds at most {limit} bytes of attachments: start another");
            return refuse(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, why));
        }
        Ok(())
    }

    async fn unsent(&self, id: &str) -> Result<(Session, File)> {
        let found = match created_at(id, "atc") {
            Some(_) => self.threads.store.session(&upload_session(id)).await?,
            None => None,
        };
        let Some(session) =
            found.filter(|session| session.owner.as_ref() == Some(&self.threads.user))
        else {
            return refuse(Refusal::not_found("attachment"));
        };
        let file = self.file(&session.id, id).await?;
        Ok((session, file))
    }

    pub(crate) async fn file(&self, session: &str, id: &str) -> Result<File> {
        match self.threads.store.find(session, FILES, id).await? {
            Some(entry) => decode(&entry),
            None => refuse(Refusal::not_found("attachment")),
        }
    }

    pub(crate) fn describe(&self, file: &File, thread: Option<&str>) -> Value {
        let mut attachment = json!({
            "type": "file",
            "id": file.id,
            "name": file.name,
            "mime_type": file.mime_type,
        });
        if file.mime_type.starts_with("image/") {
            attachment["type"] = "image".into();
            attachment["preview_url"] = self.url_of(file, thread).into();
        }
        if let Some(thread) = thread {
            attachment["thread_id"] = thread.into();
        }
        attachment
    }

    fn url_of(&self, file: &File, thread: Option<&str>) -> String {
        let base = self.base_url();
        let joint = if base.contains('?') { '&' } else { '?' };
        let id = &file.id;
        match thread {
            Some(thread) => format!("{base}{joint}attachment={id}&thread={thread}"),
            None => format!("{base}{joint}attachment={id}"),
        }
    }

    /// The backend's URL as the browser knows it.
    fn base_url(&self) -> String {
        if let Some(url) = &self.config.options.public_url {
            return url.clone();
        }
        let headers = &self.head.headers;
        let uri = &self.head.uri;
        let scheme = match header(headers, "x-forwarded-proto") {
            Some("https") => "https",
            _ => "http",
        };
        let host = header(headers, "x-forwarded-host")
            .or(header(headers, "host"))
            .or(uri.authority().map(|authority| authority.as_str()))
            .unwrap_or("localhost");
        format!("{scheme}://{host}{}", uri.path())
    }
}
