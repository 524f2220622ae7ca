//! Reads a list page by page.

use std::marker::PhantomData;

use serde::de::DeserializeOwned;
use stepwell_views::lists::List;

use super::{ApiResponse, Client, Query};

pub struct Pages<'a, L> {
    client: &'a Client,
    path: &'a [&'a str],
    query: &'a Query<'a>,
    cursor: Option<String>,
    has_ended: bool,
    list: PhantomData<L>,
}

impl<L: List + DeserializeOwned> Pages<'_, L> {
    /// Returns `None` after the last page.
    pub async fn next(&mut self) -> anyhow::Result<Option<ApiResponse<L>>> {
        if self.has_ended {
            return Ok(None);
        }
        let query = [self.query, &[("cursor", self.cursor.as_deref())]].concat();
        let page: ApiResponse<L> = self.client.get(self.path, &query).await?;
        self.cursor = page.next_cursor().map(str::to_owned);
        self.has_ended = self.cursor.is_none();
        Ok(Some(page))
    }
}

impl Client {
    pub fn pages<'a, L>(&'a self, path: &'a [&'a str], query: &'a Query<'a>) -> Pages<'a, L> {
        Pages { client: self, path, query, cursor: None, has_ended: false, list: PhantomData }
    }

    /// Returns the items of all the pages of a list.
    pub async fn get_all<L: List + DeserializeOwned>(
        &self,
        path: &[&str],
        query: &Query<'_>,
    ) -> anyhow::Result<Vec<L::Item>> {
        let mut pages = self.pages::<L>(path, query);
        let mut items = Vec::new();
        while let Some(page) = pages.next().await? {
            items.extend(page.value.into_items());
        }
        Ok(items)
    }
}
