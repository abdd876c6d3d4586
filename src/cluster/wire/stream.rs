//! Takes lists and watches apart as their bytes arrive, so that no more than one object is held at a time.

use super::{MAGIC, check_size, not_protobuf, proto};
use crate::cluster::{ApiError, transport::Chunks};
use bytes::{Buf, Bytes, BytesMut};
use futures::TryStreamExt;
use prost::Message;

const VARINT: u64 = 0;
const LENGTH_DELIMITED: u64 = 2;
const ENVELOPE_RAW: u64 = 2;
const LIST_METADATA: u64 = 1;
const LIST_ITEMS: u64 = 2;

pub struct Reader {
    chunks: Chunks,
    chunk: Bytes,
    position: u64,
}

pub struct ListPage {
    pub version: String,
    /// Empty on the last page.
    pub continue_token: String,
}

impl Reader {
    pub fn new(chunks: Chunks) -> Self {
        Self { chunks, chunk: Bytes::new(), position: 0 }
    }

    /// Reads a list, and passes on each item's bytes.
    pub async fn list(mut self, mut each: impl FnMut(Bytes)) -> Result<ListPage, ApiError> {
        if self.take(MAGIC.len() as u64).await? != MAGIC {
            return Err(not_protobuf());
        }
        let end = loop {
            match self.field().await? {
                (ENVELOPE_RAW, length) => break self.position.saturating_add(length),
                (_, length) => drop(self.take(length).await?),
            }
        };
        let mut meta = proto::ListMeta::default();
        while self.position < end {
            let (field, length) = self.field().await?;
            let content = self.take(length).await?;
            match field {
                LIST_METADATA => meta = proto::ListMeta::decode(content)?,
                LIST_ITEMS => each(content),
                _ => {}
            }
        }
        // Reading to the end lets the connection be used again.
        while self.fill().await? {
            self.chunk.clear();
        }
        Ok(ListPage { version: meta.resource_version, continue_token: meta.continue_token })
    }

    /// The next watch event's type and object, or `None` when the server has ended the watch.
    pub async fn event(&mut self) -> Result<Option<(String, Bytes)>, ApiError> {
        if !self.fill().await? {
            return Ok(None);
        }
        let length = self.take(4).await?.get_u32();
        let event = proto::WatchEvent::decode(self.take(length.into()).await?)?;
        let object = super::unwrap(event.object.unwrap_or_default().raw)?;
        if event.r#type == "ERROR" {
            let status = proto::Status::decode(object)?;
            return Err(ApiError::status(status.code.try_into().unwrap_or(500), &super::lossy(&status.message)));
        }
        Ok(Some((event.r#type, object)))
    }

    /// The number and length of the next field that has a length.
    async fn field(&mut self) -> Result<(u64, u64), ApiError> {
        loop {
            let (key, value) = (self.varint().await?, self.varint().await?);
            match key & 7 {
                LENGTH_DELIMITED => return Ok((key >> 3, value)),
                VARINT => {}
                _ => return Err(not_protobuf()),
            }
        }
    }

    async fn varint(&mut self) -> Result<u64, ApiError> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.take(1).await?.get_u8();
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(not_protobuf())
    }

    async fn take(&mut self, length: u64) -> Result<Bytes, ApiError> {
        let size = check_size(length)?;
        self.position += length;
        if self.chunk.len() >= size {
            return Ok(self.chunk.split_to(size));
        }
        let mut joined = BytesMut::with_capacity(size);
        while joined.len() < size {
            if !self.fill().await? {
                return Err(ApiError::Unreachable("the reply was cut short".into()));
            }
            joined.extend_from_slice(&self.chunk.split_to(self.chunk.len().min(size - joined.len())));
        }
        Ok(joined.freeze())
    }

    /// Whether any byte is left.
    async fn fill(&mut self) -> Result<bool, ApiError> {
        while self.chunk.is_empty() {
            // An empty slice still pins the connection's buffer, which would then be replaced and not reused.
            self.chunk = Bytes::new();
            match self.chunks.try_next().await? {
                Some(chunk) => self.chunk = chunk,
                None => return Ok(false),
            }
        }
        Ok(true)
    }
}
