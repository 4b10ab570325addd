//! The clouds that serve other makers' models.

use crate::Endpoint;

/// A cloud, whose paths and headers differ from those of the models' makers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Cloud {
    /// Azure OpenAI, for OpenAI's dialects.
    Azure,
    /// Amazon Bedrock's Mantle endpoint, for Anthropic's dialect and OpenAI's.
    Bedrock,
    /// Google Cloud's Vertex AI, for Gemini's dialect and Anthropic's.
    Vertex,
}

impl Endpoint {
    /// The Azure OpenAI resource at `url`. The model's name is that of a deployment.
    pub fn azure(url: impl AsRef<str>) -> Self {
        Self::new(url).cloud(Cloud::Azure)
    }

    /// Amazon Bedrock in `region`. Its key is a Bedrock API key: requests are not signed.
    pub fn bedrock(region: &str) -> Self {
        let url = format!("https://bedrock-mantle.{}.api.aws", label(region));
        Self::new(url).cloud(Cloud::Bedrock)
    }

    /// Vertex AI for `project` in `region`, which may be `global`. It needs a
    /// [token](Endpoint::token).
    pub fn vertex(project: &str, region: &str) -> Self {
        let region = label(region);
        let host = match region.as_str() {
            "global" => "aiplatform.googleapis.com".to_owned(),
            "us" | "eu" => format!("aiplatform.{region}.rep.googleapis.com"),
            _ => format!("{region}-aiplatform.googleapis.com"),
        };
        let project = label(project);
        let url = format!("https://{host}/v1/projects/{project}/locations/{region}");
        Self::new(url).cloud(Cloud::Vertex)
    }

    /// Says that the server is that of `cloud`, for an address of one's own such as a private link.
    pub fn cloud(mut self, cloud: Cloud) -> Self {
        let name = match cloud {
            Cloud::Azure => "azure",
            Cloud::Bedrock => "bedrock",
            Cloud::Vertex => "vertex",
        };
        self.provider.get_or_insert_with(|| name.to_owned());
        self.cloud = Some(cloud);
        self
    }
}

/// A region or project as part of a URL. A character that could lead to another host or path
/// becomes a space, for which the engine refuses the URL.
fn label(text: &str) -> String {
    let text = callspec_util::setting::tidy(text).to_ascii_lowercase();
    text.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', " ")
}
