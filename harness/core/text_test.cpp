#include "harness/core/text.hpp"

#include <gtest/gtest.h>

namespace moe {
namespace {

TEST(Text, GlobsMatchWholeNames) {
  EXPECT_TRUE(glob_matches("gates/*k=2*", "gates/draw/tokens=16,k=2,draw=true"));
  EXPECT_TRUE(glob_matches("a?c*", "abc"));
  EXPECT_TRUE(glob_matches("*ab", "aab"));
  EXPECT_FALSE(glob_matches("draw", "gates/draw/k=2"));
  EXPECT_FALSE(glob_matches("a*b", "abc"));
}

TEST(Text, OnlyStarAndQuestionMarkAreSpecialInAGlob) {
  EXPECT_TRUE(glob_matches("*[ab]", "x/[ab]"));
  EXPECT_FALSE(glob_matches("[ab]", "a"));
  EXPECT_TRUE(glob_matches("[[:alpha:]][!a][", "[[:alpha:]][!a]["));
  EXPECT_TRUE(glob_matches(R"(a\*\)", R"(a\bc\)"));
  EXPECT_FALSE(glob_matches(R"(a\*)", "a*"));
  EXPECT_TRUE(glob_matches("*?x", ".a/.x"));
}

TEST(Text, SplitKeepsEmptyPartsAndJoinUndoesIt) {
  using Parts = std::vector<std::string>;
  EXPECT_EQ(split("", ','), Parts{""});
  EXPECT_EQ(split(",a,,b,", ','), (Parts{"", "a", "", "b", ""}));
  EXPECT_EQ(join(split(",a,,{},", ','), ","), ",a,,{},");
  EXPECT_EQ(join({}, ", "), "");
}

TEST(Text, EachInvalidByteIsReplacedAndItsNeighboursStay) {
  const std::string unprintable_but_valid = "\n\x7f\xc2\x9b\xef\xbf\xbf\xf4\x8f\xbf\xbf";
  EXPECT_EQ(valid_utf8(unprintable_but_valid), unprintable_but_valid);
  EXPECT_EQ(valid_utf8("\xe2\"x"), "\uFFFD\"x");                          // no continuation
  EXPECT_EQ(valid_utf8("x\xe2\x82"), "x\uFFFD\uFFFD");                    // cut short
  EXPECT_EQ(valid_utf8("\xe0\x80\xaf"), "\uFFFD\uFFFD\uFFFD");            // overlong
  EXPECT_EQ(valid_utf8("\xf4\x90\x80\x80"), "\uFFFD\uFFFD\uFFFD\uFFFD");  // past U+10FFFF
}

TEST(Text, MarkupHoldsNothingThatXmlForbids) {
  EXPECT_EQ(escape_markup("<a>\xef\xbf\xbe\x7f"), R"(&#60;a&#62;\xef\xbf\xbe\x7f)");
}

TEST(Text, PrintableKeepsUtf8AndEscapesTheRest) {
  EXPECT_EQ(printable("größe 名 🙂"), "größe 名 🙂");
  EXPECT_EQ(printable("a\x1b[2J\n"), R"(a\x1b[2J\x0a)");
  EXPECT_EQ(printable("\xff \xc2\x9b \xed\xa0\x80 \xe2\x82"),
            R"(\xff \xc2\x9b \xed\xa0\x80 \xe2\x82)");
}

TEST(Text, ShellQuotingLeavesOnlyPlainWordsBare) {
  EXPECT_EQ(shell_quote("build/moe-conform"), "build/moe-conform");
  EXPECT_EQ(shell_quote(""), "''");
  EXPECT_EQ(shell_quote("it's $(x)"), R"('it'\''s $(x)')");
}

}  // namespace
}  // namespace moe
