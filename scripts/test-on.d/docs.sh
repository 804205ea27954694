# The manual's site. A broken link or anchor fails it, and so does a page that is not in the navigation.

main() {
    site=$(mktemp -d)
    trap 'rm -r "$site"' EXIT
    "$root/scripts/docs" --site-dir "$site" "$@"
    grep -q pfo_parallel_for "$site/search/search_index.json"
}
