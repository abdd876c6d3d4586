//! Takes lists and watches apart as their bytes arrive, so that no more than one object is held at
//! a time.

use super::{MAGIC, check_size, not_protobuf, proto};
use crate::{
    k8s::client::{ApiError, transport::Chunks},
    model::Version,
};
use bytes::{Buf, Bytes, BytesMut};
use futures::TryStreamExt;
use prost::Message;

const VARINT: u64 = 0;
const LENGTH_DELIMITED: u64 = 2;
const ENVELOPE_RAW: u64 = 2;
const LIST_METADATA: u64 = 1;
const LIST_ITEMS: u64 = 2;

pub(crate) struct Reader {
    chunks: Chunks,
    chunk: Bytes,
    position: u64,
}

/// One page of a list. Its version and token are known once its items have been read.
pub(crate) struct ListReader {
    reader: Reader,
    end: u64,
    meta: proto::ListMeta,
}

impl ListReader {
    /// The next item's bytes.
    pub(crate) async fn next(&mut self) -> Result<Option<Bytes>, ApiError> {
        let reader = &mut self.reader;
        while reader.position < self.end {
            let (field, length) = reader.field().await?;
            let content = reader.take(length).await?;
            match field {
                LIST_METADATA => self.meta = proto::ListMeta::decode(content)?,
                LIST_ITEMS => return Ok(Some(content)),
                _ => {}
            }
        }
        // Reading to the end lets the connection be used again.
        while reader.fill().await? {
            reader.chunk.clear();
        }
        Ok(None)
    }

    pub(crate) fn version(&self) -> Result<Version, ApiError> {
        super::version(&self.meta.resource_version)
    }

    /// Empty on the last page.
    pub(crate) fn continue_token(&self) -> &str {
        &self.meta.continue_token
    }
}

impl Reader {
    pub(crate) fn new(chunks: Chunks) -> Self {
        Self {
            chunks,
            chunk: Bytes::new(),
            position: 0,
        }
    }

    /// Reads a list's envelope, up to its content.
    pub(crate) async fn list(mut self) -> Result<ListReader, ApiError> {
        if self.take(MAGIC.len() as u64).await? != MAGIC {
            return Err(not_protobuf());
        }
        let end = loop {
            match self.field().await? {
                (ENVELOPE_RAW, length) => break self.position.saturating_add(length),
                (_, length) => {
                    self.take(length).await?;
                }
            }
        };
        Ok(ListReader {
            reader: self,
            end,
            meta: proto::ListMeta::default(),
        })
    }

    /// The next watch event's type and object, or `None` when the server has ended the watch.
    pub(crate) async fn event(&mut self) -> Result<Option<(String, Bytes)>, ApiError> {
        if !self.fill().await? {
            return Ok(None);
        }
        let length = self.take(4).await?.get_u32();
        let event = proto::WatchEvent::decode(self.take(length.into()).await?)?;
        let object = super::unwrap(event.object.unwrap_or_default().raw)?;
        if event.r#type == "ERROR" {
            let status = proto::Status::decode(object)?;
            return Err(super::status::error(
                status.code.try_into().unwrap_or(500),
                None,
                "",
                status,
            ));
        }
        Ok(Some((event.r#type, object)))
    }

    /// The number and length of the next field that has a length.
    async fn field(&mut self) -> Result<(u64, u64), ApiError> {
        loop {
            let key = self.varint().await?;
            let value = self.varint().await?;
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
            joined.extend_from_slice(
                &self
                    .chunk
                    .split_to(self.chunk.len().min(size - joined.len())),
            );
        }
        Ok(joined.freeze())
    }

    /// Whether any byte is left.
    async fn fill(&mut self) -> Result<bool, ApiError> {
        while self.chunk.is_empty() {
            // An empty slice still pins the connection's buffer, which would then be replaced and
            // not reused.
            self.chunk = Bytes::new();
            match self.chunks.try_next().await? {
                Some(chunk) => self.chunk = chunk,
                None => return Ok(false),
            }
        }
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        k8s::client::wire::Decode,
        model::{Claim, Volume, fixtures::seeded},
    };
    use futures::{FutureExt, StreamExt};
    use proptest::prelude::*;

    fn list(bytes: &[u8], chunk: usize) -> Result<(String, Vec<Bytes>), String> {
        let chunks: Vec<_> = bytes
            .chunks(chunk)
            .map(|chunk| Ok(Bytes::copy_from_slice(chunk)))
            .collect();
        let read = async {
            let mut page = Reader::new(futures::stream::iter(chunks).boxed())
                .list()
                .await?;
            let mut items = Vec::new();
            while let Some(item) = page.next().await? {
                items.push(item);
            }
            Ok((page.meta.resource_version, items))
        };
        read.now_or_never()
            .unwrap()
            .map_err(|error: ApiError| error.to_string())
    }

    /// An envelope with type information, a list at version 7 with two items, and an empty trailing
    /// field.
    const LIST: &[u8] = b"k8s\0\x0a\x01?\x12\x0c\x0a\x03\x12\x017\x12\x01a\x12\x02bc\x1a\x00";

    #[test]
    fn a_list_reads_the_same_however_it_is_cut_up_and_is_refused_if_cut_short_or_oversized() {
        for chunk in 1..=LIST.len() {
            assert_eq!(
                list(LIST, chunk),
                Ok(("7".into(), vec!["a".into(), "bc".into()]))
            );
        }
        assert!((0..LIST.len() - 2).all(|length| list(&LIST[..length], 3).is_err()));
        assert!(
            list(b"k8s\0\x12\x7f\x12\xff\xff\xff\xff\x0f", 3)
                .unwrap_err()
                .contains("an object exceeds 16777216 bytes")
        );
        assert!(
            list(b"{\"kind\":\"List\"}", 3)
                .unwrap_err()
                .contains("protobuf")
        );
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn noise_is_never_taken_for_an_object(noise in prop::collection::vec(any::<u8>(), 0..64)) {
            let items = list(&[b"k8s\0", &noise[..]].concat(), 5).map(|(_, items)| items).unwrap_or_default();
            for bytes in items.into_iter().chain([noise.into()]) {
                prop_assert!(<Claim as Decode>::decode(bytes.clone()).is_err());
                prop_assert!(!matches!(<Option<Volume>>::decode(bytes), Ok(Some(_))));
            }
        }
    }
}
