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
