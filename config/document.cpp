#include "config/document.hpp"

#include <fmt/format.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <map>
#include <optional>
#include <sstream>

#include "common/files.hpp"
#include "common/text.hpp"
#include "common/usage_error.hpp"

namespace ddpd::config {
namespace {

// yaml-cpp accepts a quote that is still open at the end of the text. It does not accept one that
// runs into this marker, which otherwise changes nothing.
constexpr std::string_view kEndMarker = "\n...\n";

class TreeBuilder final : public YAML::EventHandler {
 public:
  TreeBuilder(std::string_view text, std::shared_ptr<const Source> source)
      : text_(text), source_(std::move(source)) {}

  NodePtr root() const {
    return root_ ? root_ : std::make_shared<Node>(Kind::kEmpty, Place{source_});
  }

  void OnDocumentStart(const YAML::Mark& /*mark*/) override {}
  void OnDocumentEnd() override {}

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    add({Kind::kEmpty, at(mark), spelling_of_null(mark)}, anchor);
  }

  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& value) override {
    if (tag.size() > 1 && tag.starts_with('!')) {
      at(mark).fail(fmt::format(
          "the tag {} has no meaning here; put text that starts with ! in quotes", in_quotes(tag)));
    }
    add({Kind::kScalar, at(mark), value, tag != "?"}, anchor);
  }

  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    if (!anchors_.contains(anchor)) at(mark).fail("an alias refers to the value that holds it");
    attach(anchors_[anchor]);
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    open(Kind::kList, mark, anchor);
  }

  void OnMapStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    open(Kind::kMap, mark, anchor);
  }

  void OnSequenceEnd() override { close(); }
  void OnMapEnd() override { close(); }

 private:
  struct Open {
    Node node;
    YAML::anchor_t anchor;
    NodePtr key;                       // of a map whose next node is a value
    std::map<std::string, int> lines;  // of a map's keys
    std::vector<NodePtr> merged;
  };

  Place at(const YAML::Mark& mark) const { return {source_, mark.line + 1}; }

  // An omitted value is marked at whatever follows it, which may be a key that is called null.
  std::string spelling_of_null(const YAML::Mark& mark) const {
    const std::string_view rest = text_.substr(std::min<size_t>(mark.pos, text_.size()));
    const bool is_key = !open_.empty() && open_.back().node.kind == Kind::kMap && !open_.back().key;
    const std::string_view word = rest.substr(0, rest.find_first_of(is_key ? " \t:" : " \t\n,]}"));
    return word == "~" || lower_case(word) == "null" ? std::string(word) : "";
  }

  void open(Kind kind, const YAML::Mark& mark, YAML::anchor_t anchor) {
    if (open_.size() >= kMaxDepth) {
      at(mark).fail(fmt::format("values are nested more than {} deep", kMaxDepth));
    }
    open_.push_back({{kind, at(mark)}, anchor});
  }

  void close() {
    Open done = std::move(open_.back());
    open_.pop_back();
    for (const NodePtr& other : done.merged) {
      if (other->kind != Kind::kMap) done.node.place.fail("<< takes a map, or a list of maps");
      for (const Entry& entry : other->entries) {
        count(done.node.place);
        if (done.lines.emplace(entry.key, 0).second) done.node.entries.push_back(entry);
      }
    }
    add(std::move(done.node), done.anchor);
  }

  void add(Node node, YAML::anchor_t anchor) {
    const auto shared = std::make_shared<const Node>(std::move(node));
    if (anchor != YAML::NullAnchor) anchors_[anchor] = shared;
    attach(shared);
  }

  void attach(const NodePtr& node) {
    count(node->place);
    if (open_.empty()) {
      if (node->kind == Kind::kEmpty && node->text.empty()) return;
      if (root_) node->place.fail("a second YAML document starts here; a file holds one");
      root_ = node;
    } else if (Open& parent = open_.back(); parent.node.kind == Kind::kList) {
      parent.node.items.push_back(node);
    } else if (!parent.key) {
      parent.key = node;
    } else {
      add_entry(parent, *std::exchange(parent.key, nullptr), node);
    }
  }

  void add_entry(Open& map, const Node& key, const NodePtr& value) {
    if (key.kind == Kind::kList || key.kind == Kind::kMap) {
      key.place.fail("a key must be text; put a value that starts with { or [ in quotes");
    }
    if (const auto [first, fresh] = map.lines.emplace(key.text, key.place.line); !fresh) {
      key.place.fail(fmt::format("key {} is given twice; the first is on line {}",
                                 in_quotes(key.text), first->second));
    }
    if (key.text == "<<") {
      map.merged = value->kind == Kind::kList ? value->items : std::vector{value};
    } else if (value->kind == Kind::kEmpty) {
      map.node.entries.push_back(
          {key.text, key.place, std::make_shared<Node>(Kind::kEmpty, key.place, value->text)});
    } else {
      map.node.entries.push_back({key.text, key.place, value});
    }
  }

  void count(const Place& place) {
    if (++nodes_ > kMaxNodes) place.fail(fmt::format("there are more than {} values", kMaxNodes));
  }

  std::string_view text_;
  std::shared_ptr<const Source> source_;
  std::vector<Open> open_;
  std::map<YAML::anchor_t, NodePtr> anchors_;
  NodePtr root_;
  size_t nodes_ = 0;
};

// Without a byte-order mark, and with \n for every kind of line end.
std::string normalised(std::string_view text, const std::shared_ptr<const Source>& source) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    Place{source}.fail("the file is saved as UTF-16 or UTF-32; save it as UTF-8");
  }
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  std::string result;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text.substr(i, 2) != "\r\n") result += text[i] == '\r' ? '\n' : text[i];
  }
  std::istringstream lines(result);
  int number = 1;
  for (std::string line; std::getline(lines, line); ++number) {
    if (std::ranges::any_of(line, [](unsigned char c) { return c < ' ' && c != '\t'; })) {
      Place{source, number}.fail(
          fmt::format("{} holds a control character; is the file UTF-8 text?", in_quotes(line)));
    }
    if (as_utf8(line) != line && !trimmed(line).starts_with('#')) {
      Place{source, number}.fail(
          fmt::format("{} is not UTF-8; save the file as UTF-8", in_quotes(line)));
    }
  }
  return result;
}

[[noreturn]] void explain(const YAML::Exception& error, const std::string& text,
                          const std::shared_ptr<const Source>& source) {
  std::istringstream lines(text);
  std::string shown;
  int number = 0;
  for (std::string line; number <= error.mark.line && std::getline(lines, line);) {
    ++number;
    if (line.find('\t') < line.find_first_not_of(" \t") && !trimmed(line).empty()) {
      Place{source, number}.fail("this line is indented with a tab; YAML takes only spaces");
    }
    if (line.find(":\u00A0") != std::string::npos || line.starts_with("\u00A0"))
      Place{source, number}.fail(
          "this line has a no-break space, as from a web page; type a plain one");
    if (line.starts_with("```")) Place{source, number}.fail("this line is Markdown's; remove it");
    shown = line;
  }
  const bool open_quote = error.msg == YAML::ErrorMsg::DOC_IN_SCALAR;
  Place{source, std::max(number, 1)}.fail(
      open_quote
          ? "a quote on or before this line is never closed"
          : fmt::format("this is not valid YAML ({}): {}", printable(error.msg), in_quotes(shown)));
}

}  // namespace

void Place::fail(std::string_view problem) const {
  throw UsageError(source->has_lines ? fmt::format("{}:{}: {}", source->name, line, problem)
                                     : fmt::format("{}: {}", source->name, problem));
}

const Entry* Node::find(std::string_view key) const {
  const auto found = std::ranges::find(entries, key, &Entry::key);
  return found == entries.end() ? nullptr : &*found;
}

NodePtr parse_document(std::string_view text, Source source) {
  const auto shared = std::make_shared<const Source>(std::move(source));
  std::string clean = normalised(text, shared);
  if (clean.ends_with('\n')) clean.pop_back();
  TreeBuilder builder(clean, shared);
  std::istringstream stream(clean + std::string(kEndMarker));
  try {
    for (YAML::Parser parser(stream); parser.HandleNextDocument(builder);) {
    }
  } catch (const YAML::Exception& error) {
    explain(error, clean, shared);
  }
  return builder.root();
}

NodePtr load_document(const std::filesystem::path& file) {
  std::string text;
  try {
    text = read_file(file, kMaxFileBytes);
  } catch (const std::system_error& error) {
    const bool large = error.code() == std::errc::file_too_large;
    throw UsageError(printable(error.what()) + (large ? " (the limit is 1 MiB)" : ""));
  }
  // A pipe, as from <(...), has no folder of its own.
  const auto folder = is_regular_file(file) && file != "/dev/stdin"
                          ? absolute(file).parent_path()
                          : std::filesystem::current_path();
  return parse_document(text, {printable(file.string()), folder});
}

}  // namespace ddpd::config
