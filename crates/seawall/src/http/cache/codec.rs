//! An HTTP response as a shared store keeps it. `docs/redis.md` describes the bytes.

use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, Version};

use super::{
    audience::Class,
    budget::ByteBudget,
    resource::Resource,
    stored::{Content, Snapshot, Stored},
    variance::{Comparison, Variance},
};
use crate::{
    http::Buffered,
    key::Digest,
    policy::cache::{Codec, Reader, Writer},
};

const RESPONSE: &[u8] = b"http-response";
const UNSHAREABLE: &[u8] = b"http-unshareable";
const VERSIONS: [Version; 5] =
    [Version::HTTP_09, Version::HTTP_10, Version::HTTP_11, Version::HTTP_2, Version::HTTP_3];

/// A record whose body would pass the budget is a miss.
pub(super) struct HttpCodec(pub(super) ByteBudget);

impl Codec<Resource, Stored> for HttpCodec {
    fn key(&self, Resource(digest): &Resource) -> Option<Vec<u8>> {
        Some(digest.0.into())
    }

    fn encode(&self, value: &Stored) -> Option<Vec<u8>> {
        let mut writer = Writer::default();
        match &*value.0 {
            Content::Response(variance, snapshot) => {
                write_variance(writer.bytes(RESPONSE), variance);
                let version = VERSIONS.iter().position(|version| *version == snapshot.version)?;
                writer.number(snapshot.status.as_u16().into()).number(version as u64);
                write_fields(&mut writer, &snapshot.headers);
                writer.bytes(&snapshot.body.data);
                write_fields(
                    &mut writer,
                    snapshot.body.trailers.as_deref().unwrap_or(&HeaderMap::new()),
                );
            }
            Content::Unshareable(class) => {
                writer
                    .bytes(UNSHAREABLE)
                    .bytes(&[class.is_personal.into(), class.is_conditional.into()]);
            }
            Content::Error(..) => return None,
        }
        Some(writer.0)
    }

    fn decode(&self, bytes: &[u8]) -> Option<Stored> {
        let mut reader = Reader(bytes);
        let content = match reader.bytes()? {
            RESPONSE => {
                Content::Response(read_variance(&mut reader)?, read_snapshot(&mut reader, &self.0)?)
            }
            UNSHAREABLE => {
                let [is_personal, is_conditional] = read_flags(&mut reader)?;
                Content::Unshareable(Class { is_personal, is_conditional })
            }
            _ => return None,
        };
        reader.0.is_empty().then_some(Stored::new(content))
    }
}

fn write_variance(writer: &mut Writer, variance: &Variance) {
    writer
        .bytes(&[variance.is_public.into(), (variance.matching == Comparison::AllHeaders).into()]);
    writer.bytes(&variance.digest.0).number(variance.vary.len() as u64);
    for name in &variance.vary {
        writer.bytes(name.as_ref());
    }
}

fn read_variance(reader: &mut Reader<'_>) -> Option<Variance> {
    let [is_public, all_headers] = read_flags(reader)?;
    let matching = if all_headers { Comparison::AllHeaders } else { Comparison::Vary };
    let digest = Digest(reader.bytes()?.try_into().ok()?);
    let vary = (0..reader.number()?).map(|_| read_name(reader)).collect::<Option<_>>()?;
    Some(Variance { is_public, matching, vary, digest, clues: Box::default() })
}

fn read_snapshot(reader: &mut Reader<'_>, budget: &ByteBudget) -> Option<Snapshot> {
    let status = StatusCode::from_u16(reader.number()?.try_into().ok()?).ok()?;
    let version = *VERSIONS.get(usize::try_from(reader.number()?).ok()?)?;
    let headers = read_fields(reader)?;
    let mut buffer = budget.buffer();
    buffer.extend(reader.bytes()?).ok()?;
    let trailers = Some(read_fields(reader)?).filter(|trailers| !trailers.is_empty());
    let failure = status.is_server_error().then_some(None);
    Some(Snapshot {
        personal: None,
        status,
        version,
        headers,
        body: Buffered::new(buffer.freeze(), trailers),
        failure,
    })
}

fn write_fields(writer: &mut Writer, fields: &HeaderMap) {
    writer.number(fields.len() as u64);
    for (name, value) in fields {
        writer.bytes(name.as_ref()).bytes(value.as_bytes());
    }
}

fn read_fields(reader: &mut Reader<'_>) -> Option<HeaderMap> {
    let mut fields = HeaderMap::new();
    for _ in 0..reader.number()? {
        fields
            .try_append(read_name(reader)?, HeaderValue::from_bytes(reader.bytes()?).ok()?)
            .ok()?;
    }
    Some(fields)
}

fn read_name(reader: &mut Reader<'_>) -> Option<HeaderName> {
    HeaderName::from_bytes(reader.bytes()?).ok()
}

fn read_flags(reader: &mut Reader<'_>) -> Option<[bool; 2]> {
    Some(<[u8; 2]>::try_from(reader.bytes()?).ok()?.map(|flag| flag != 0))
}

#[cfg(test)]
mod tests;
