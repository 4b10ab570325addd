//! The kinds of attachment that every provider accepts.

/// A kind of file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct MediaType {
    /// Its name, such as `image/png`.
    pub name: &'static str,
    /// The bytes that every such file starts with.
    pub signature: &'static [u8],
}

/// The media type of a PDF.
pub const PDF: &str = "application/pdf";

/// What every provider accepts. Any other type may fail a whole request.
pub const PORTABLE: [MediaType; 5] = [
    MediaType::new("image/png", b"\x89PNG"),
    MediaType::new("image/jpeg", b"\xff\xd8\xff"),
    MediaType::new("image/gif", b"GIF8"),
    MediaType::new("image/webp", b"RIFF"),
    MediaType::new(PDF, b"%PDF"),
];

impl MediaType {
    const fn new(name: &'static str, signature: &'static [u8]) -> Self {
        Self { name, signature }
    }

    /// The [portable](PORTABLE) type that has this name, in lower case.
    pub fn portable(name: &str) -> Option<Self> {
        PORTABLE.into_iter().find(|known| known.name == name)
    }
}
