//! The kinds of things that an upstream lists.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Listing {
    Tools,
    Prompts,
    Resources,
    Templates,
}

impl Listing {
    pub const ALL: [Self; 4] = [Self::Tools, Self::Prompts, Self::Resources, Self::Templates];

    /// The method that lists them, the capability that says there are any, the result's key, and what names one.
    pub(super) fn words(self) -> [&'static str; 4] {
        match self {
            Self::Tools => ["tools/list", "tools", "tools", "name"],
            Self::Prompts => ["prompts/list", "prompts", "prompts", "name"],
            Self::Resources => ["resources/list", "resources", "resources", "uri"],
            Self::Templates => ["resources/templates/list", "resources", "resourceTemplates", "uriTemplate"],
        }
    }

    pub fn key(self) -> &'static str {
        self.words()[2]
    }

    /// The method that uses one of them.
    pub fn use_method(self) -> &'static str {
        match self {
            Self::Tools => "tools/call",
            Self::Prompts => "prompts/get",
            Self::Resources | Self::Templates => "resources/read",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Lists {
    pub tools: bool,
    pub prompts: bool,
    pub resources: bool,
}

impl Lists {
    pub const ALL: Self = Self { tools: true, prompts: true, resources: true };

    pub fn of(listing: Listing) -> Self {
        let resources = matches!(listing, Listing::Resources | Listing::Templates);
        Self { tools: listing == Listing::Tools, prompts: listing == Listing::Prompts, resources }
    }

    pub fn with(self, more: Self) -> Self {
        Self {
            tools: self.tools | more.tools,
            prompts: self.prompts | more.prompts,
            resources: self.resources | more.resources,
        }
    }

    pub fn notifications(self) -> [(&'static str, bool); 3] {
        [
            ("notifications/tools/list_changed", self.tools),
            ("notifications/prompts/list_changed", self.prompts),
            ("notifications/resources/list_changed", self.resources),
        ]
    }
}

/// Which legacy clients hear of a changed list.
#[derive(Clone, Copy, PartialEq)]
pub enum Tell {
    Everybody,
    ThoseWhoListed,
}
