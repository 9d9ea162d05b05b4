//! API keys and webhook URLs, known by how they start.

use super::randomness::{is_made_up, is_random};

/// The characters that follow a prefix.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Tail {
    Alnum,
    Hex,
    /// Capitals and digits.
    Upper,
    Digits,
    /// Letters, digits, `-` and `_`.
    Token,
    /// A token with dots.
    Dotted,
    Base64,
    /// The rest of a URL.
    Url,
}

impl Tail {
    pub fn holds(self, byte: u8) -> bool {
        match self {
            Self::Hex => byte.is_ascii_hexdigit(),
            Self::Upper => byte.is_ascii_uppercase() || byte.is_ascii_digit(),
            Self::Digits => byte.is_ascii_digit(),
            _ if byte.is_ascii_alphanumeric() => true,
            Self::Alnum => false,
            Self::Token => matches!(byte, b'-' | b'_'),
            Self::Dotted => matches!(byte, b'-' | b'_' | b'.' | b'~'),
            Self::Base64 => matches!(byte, b'-' | b'_' | b'+' | b'/' | b'='),
            Self::Url => matches!(byte, b'-' | b'_' | b'/' | b'@' | b'?' | b'=' | b'&' | b'%'),
        }
    }
}

pub(super) struct Vendor {
    pub name: &'static str,
    /// Separated by spaces; at least three bytes each.
    pub prefixes: &'static str,
    pub tail: Tail,
    pub shortest: usize,
    pub longest: usize,
    /// For a key whose literal is in the middle: the characters before it, and how many at least.
    pub head: Option<(Tail, usize)>,
    /// For a key whose prefix says little: how many dots its tail has.
    dots: Option<usize>,
}

const fn key(name: &'static str, prefixes: &'static str, tail: Tail, shortest: usize) -> Vendor {
    Vendor { name, prefixes, tail, shortest, longest: usize::MAX, head: None, dots: None }
}

impl Vendor {
    const fn at_most(self, longest: usize) -> Self {
        Self { longest, ..self }
    }

    const fn dots(self, dots: usize) -> Self {
        Self { dots: Some(dots), ..self }
    }

    const fn after(self, head: Tail, shortest: usize) -> Self {
        Self { head: Some((head, shortest)), ..self }
    }

    /// Whether `tail` is a key's, as opposed to a placeholder's or a long identifier's.
    pub fn accepts(&self, tail: &[u8]) -> bool {
        (self.shortest..=self.longest).contains(&tail.len())
            && self.dots.is_none_or(|dots| memchr::memchr_iter(b'.', tail).count() == dots)
            && match self.tail {
                Tail::Digits => true,
                Tail::Hex | Tail::Upper => !is_made_up(tail),
                Tail::Url => {
                    tail.split(|byte| matches!(byte, b'/' | b'=')).any(|part| part.len() >= 16 && is_random(part))
                }
                _ => is_random(tail) || is_mixed(tail) && !is_made_up(tail),
            }
    }
}

/// One run of capitals, small letters and digits, which after a vendor's prefix is a key even if chance spelled words.
fn is_mixed(tail: &[u8]) -> bool {
    let kinds = [u8::is_ascii_uppercase, u8::is_ascii_lowercase, u8::is_ascii_digit];
    tail.iter().all(u8::is_ascii_alphanumeric) && kinds.into_iter().all(|kind| tail.iter().any(kind))
}

use Tail::{Alnum, Base64, Digits, Dotted, Hex, Token, Upper, Url};

/// Lengths are lower bounds with some slack, since vendors lengthen their keys without notice.
pub(super) static VENDORS: &[Vendor] = &[
    key("1password", "ops_eyJ", Base64, 100),
    key("age", "AGE-SECRET-KEY-1", Alnum, 50),
    key("airtable", "pat", Dotted, 79).at_most(79).dots(1),
    key("alibaba", "LTAI", Alnum, 16).at_most(24),
    key("anthropic", "sk-ant-", Token, 30),
    key("atlassian", "ATATT3 ATCTT3 ATBB", Base64, 28),
    key("aws", "AKIA ASIA ABIA ACCA", Upper, 16).at_most(16),
    key("aws", "ABSKQmVkcm9ja0FQSUtleS bedrock-api-key-", Base64, 40),
    key("azure", "7Q~ 8Q~", Dotted, 30).at_most(36).after(Dotted, 3),
    key("brevo", "xkeysib- xsmtpsib-", Token, 60),
    key("buildkite", "bkua_", Alnum, 36),
    key("circleci", "CCIPAT_ CCIPRJ_", Token, 40),
    key("cloudflare", "cfut_ cfat_ cfk_", Alnum, 36),
    key("crates-io", "cio", Alnum, 32).at_most(32),
    key("databricks", "dapi", Hex, 32),
    key("digitalocean", "dop_v1_ doo_v1_ dor_v1_", Alnum, 40),
    key("discord", "discord.com/api/webhooks/ discordapp.com/api/webhooks/", Url, 40),
    key("discord", "MTA MTE MTI MTM MTQ MTU", Dotted, 56).at_most(72).dots(2),
    key("docker", "dckr_pat_ dckr_oat_", Token, 24),
    key("doppler", "dp.pt. dp.st. dp.sa. dp.ct.", Dotted, 36),
    key("dropbox", "sl.", Dotted, 128),
    key("facebook", "EAA", Alnum, 90),
    key("figma", "figd_", Token, 36),
    key("fly", "fo1_ fm1a_ fm1r_ fm2_", Base64, 40),
    key("github", "ghp_ gho_ ghu_ ghs_ ghr_", Alnum, 30),
    key("github", "github_pat_", Token, 40),
    key("gitlab", "glpat- gldt- glrt- glptt- glcbt- gloas- glsoat- glagent- glft- glimt- GR1348941", Dotted, 20),
    key("google", "AIza", Token, 33).at_most(40),
    key("google", "GOCSPX-", Token, 24),
    key("google", "ya29. 1//0", Dotted, 40),
    key("google-chat", "chat.googleapis.com/v1/spaces/", Url, 50),
    key("grafana", "glsa_ glc_ eyJrIjoi", Base64, 32),
    key("groq", "gsk_", Alnum, 40),
    key("heroku", "HRKU-", Token, 32),
    key("hubspot", "pat-na1- pat-eu1- pat-na2-", Token, 32),
    key("hugging-face", "hf_ api_org_", Alnum, 30),
    key("jfrog", "AKCp cmVmdGtu", Alnum, 56).at_most(72),
    key("langsmith", "lsv2_pt_ lsv2_sk_", Token, 32),
    key("linear", "lin_api_ lin_oauth_", Alnum, 32),
    key("mailchimp", "-us", Digits, 1).at_most(2).after(Hex, 32),
    key("mailgun", "key-", Hex, 32).at_most(32),
    key("mapbox", "sk.eyJ", Dotted, 40),
    key("netlify", "nfp_", Alnum, 32),
    key("new-relic", "NRAK- NRII- NRAA-", Token, 24),
    key("notion", "ntn_ secret_", Alnum, 40),
    key("npm", "npm_", Alnum, 30),
    key("nuget", "oy2", Alnum, 43).at_most(43),
    key("nvidia", "nvapi-", Token, 40),
    key("openai", "sk-", Token, 30),
    key("perplexity", "pplx-", Alnum, 40),
    key("pinecone", "pcsk_", Token, 40),
    key("planetscale", "pscale_tkn_ pscale_pw_ pscale_oauth_", Dotted, 30),
    key("postman", "PMAK-", Token, 40),
    key("pulumi", "pul-", Hex, 40),
    key("pypi", "pypi-AgE", Token, 50),
    key("render", "rnd_", Alnum, 24),
    key("replicate", "r8_", Alnum, 32),
    key("resend", "re_", Token, 30).at_most(36),
    key("rubygems", "rubygems_", Hex, 40),
    key("sendgrid", "SG.", Dotted, 50).dots(1),
    key("sentry", "sntrys_ sntryu_", Base64, 40),
    key("shopify", "shpat_ shpss_ shpca_ shppa_", Alnum, 30),
    key("slack", "xoxb- xoxp- xoxa- xoxr- xoxs- xoxe- xoxe. xoxc- xoxd- xapp-", Dotted, 20),
    key("slack", "hooks.slack.com/", Url, 30),
    key("sonar", "sqp_ squ_ sqa_", Hex, 40),
    key("square", "sq0atp- sq0csp-", Token, 20),
    key("stripe", "sk_live_ sk_test_ rk_live_ rk_test_ sk_prod_", Alnum, 20),
    key("stripe", "whsec_", Base64, 24),
    key("supabase", "sbp_ sb_secret_", Token, 28),
    key("tailscale", "tskey-", Token, 24),
    key("tavily", "tvly-", Token, 28),
    key("teams", ".webhook.office.com/ outlook.office.com/webhook/", Url, 50),
    key("telegram", ":AA", Token, 30).at_most(40).after(Digits, 8),
    key("terraform", ".atlasv1.", Token, 50).after(Alnum, 14),
    key("twilio", "SK0 SK1 SK2 SK3 SK4 SK5 SK6 SK7 SK8 SK9 SKa SKb SKc SKd SKe SKf", Hex, 31).at_most(31),
    key("vault", "hvs. hvb. hvr.", Token, 24),
    key("vercel", "vcp_ vci_ vck_ vercel_blob_rw_", Token, 24),
    key("xai", "xai-", Alnum, 60),
    key("zapier", "hooks.zapier.com/hooks/catch/", Base64, 14),
];
