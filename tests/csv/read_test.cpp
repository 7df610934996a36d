#include <zlib.h>

#include "csv/tables.h"

namespace csv_test {
namespace {

using namespace std::string_literals;
using support::Mentions;

TEST(ReadCsv, ReadsEveryLayoutAsTheCleanFile) {
  for (const std::string& bytes : {
           "name,size,ok\nAnn,1.5,yes\nBo,20,no\n"s,
           "name;size;ok\r\nAnn;1,5;yes\r\nBo;20;no"s,
           "name\tsize\tok\rAnn\t1.5\tyes\rBo\t20\tno\r"s,
           "name | size | ok\r\r\nAnn | 1.5 | yes\r\r\nBo | 20 | no\r\r\n"s,
           "\xEF\xBB\xBFsep=:\nname:size:ok\nAnn:1.5:yes\nBo:20:no\n"s,
           "\"name\", \"size\" ,\"ok\"\n\" Ann \",\"1,5\",yes\n=\"Bo\",20,no\n"s,
           "\n,,\nname,size,ok,\nAnn,1.5,yes,\n  \n,,,\nBo,20,no,\n,,\n\n"s,
           "name,size,ok\nAnn,1.5,yes,\nBo,20,no,\n"s,
           ",name,size,ok\n,Ann,1.5,yes\n,Bo,20,no\n"s,
           "Sizes in \"cm\n\nname,size,ok\nAnn,1.5,yes\nBo,20,no\n"s,
           "Sizes, 2024;;\nMade by;Cy;\n;;\nname;size;ok\nAnn;1,5;yes\nBo;20;no\n"s,
           "# a, b, c\n# made today\nname,size,ok\nAnn,1.5,yes\nBo,20,no\n"s,
           "# made today\n# name,size,ok\nAnn,1.5,yes\nBo,20,no\n"s,
           "name,size,ok\n,-,-\nAnn,1.5,yes\nBo,20,no\n"s,
           "| name | size | ok |\n|:--|--:|---|\n| Ann | 1.5 | yes |\n| Bo | 20 | no |\n"s,
           "who,what,\nname,size,ok\nAnn,1.5,yes\nBo,20,no\n"s,
           "```csv\nname,size,ok\nAnn,1.5,yes\nBo,20,no\n```\n"s,
           "name,size,ok\nAnn,1.5,yes\n\xEF\xBB\xBFname,size,ok\nBo,20,no\n"s,
           "name\u00A0,size,ok\nAnn\0\0,\u00A01.5,yes\nBo,20,no\n"s,
       }) {
    EXPECT_EQ(reading(bytes), "name:x[Ann|Bo] size:n[1.5|20] ok:b[yes|no]") << bytes;
  }
}

TEST(ReadCsv, ReadsQuotesOneColumnAndAnUnnamedIndex) {
  EXPECT_EQ(reading("a,b\n\"x,\r\ny\",1\n\"say \"\"hi\"\"\",2\n5\" disk,3\n"),
            "a:x[x,\ny|say \"hi\"|5\" disk] b:n[1|2|3]");
  EXPECT_EQ(reading("size\n1.5\n2\n"), "size:n[1.5|2]");
  EXPECT_EQ(reading("size\n1,5\n2\n"), "size:n[1.5|2]");
  EXPECT_EQ(reading(",v\n0,5\n1,7\n"), "column_1:n[0|1] v:n[5|7]");
  EXPECT_EQ(reading("#,v\n1,a\n2,b\n"), "#:n[1|2] v:x[a|b]");
  EXPECT_EQ(reading("w, kg;h, cm\n1,5;2,5\n"), "w, kg:n[1.5] h, cm:n[2.5]");
  EXPECT_EQ(reading("a  b\n  1   2 \n", {.delimiter = "space"}), "a:n[1] b:n[2]");
}

TEST(ReadCsv, DecodesEncodingsAndGzip) {
  const std::string expected = "ort:x[Zürich|€] n:n[1|2]";
  const std::u16string wide = u"ort,n\r\nZürich,1\r\n€,2\r\n";
  std::string little(reinterpret_cast<const char*>(wide.data()), 2 * wide.size());
  std::string big = little;
  for (size_t i = 0; i < big.size(); i += 2) std::swap(big[i], big[i + 1]);
  for (const std::string& bytes :
       {little, big, "\xFF\xFE" + little, "\xFE\xFF" + big, "ort,n\nZ\xFCrich,1\n\x80,2\n"s,
        "ort,n\nZu\u0308rich,1\n€,2\n"s}) {
    EXPECT_EQ(reading(bytes), expected);
  }
  const std::string russian = "a,n\n\xCC\xEE\xF1\xEA\xE2\xE0,1\n";
  EXPECT_THAT(reading(russian), Mentions("line 2", "set encoding"));
  EXPECT_EQ(reading(russian, {.encoding = "Windows-1251"}), "a:x[Москва] n:n[1]");
  EXPECT_THAT(reading("a,n\nZürich,1\nK\xF6ln,2\n"), Mentions("line 3", "UTF-8"));

  const CsvFile zipped("");
  gzFile file = gzopen(zipped.path().c_str(), "wb");
  gzputs(file, "ort,n\nZürich,1\n€,2\n");
  gzclose(file);
  EXPECT_EQ(shown(fulgur::read_csv(zipped.path())), expected);
  EXPECT_THAT(reading(support::read_file(zipped.path()).substr(0, 30)), Mentions("cut short"));
}

/// The cells as a column of a file with semicolons.
std::string cells(std::initializer_list<std::string> column,
                  const fulgur::CsvOptions& options = {}) {
  std::string bytes = "v;k\n";
  for (const std::string& cell : column) bytes += cell + ";k1\n";
  const std::string text = reading(bytes, options);
  return text.starts_with("v:") ? text.substr(2, text.find(" k:") - 2) : text;
}

TEST(ReadCsv, ReadsNumbersAsPeopleWriteThem) {
  EXPECT_EQ(cells({"1,234.5", "+2", "1e3", ".5", "1'000", "12,34,567"}),
            "n[1234.5|2|1000|0.5|1000|1234567]");
  EXPECT_EQ(cells({"1.234,5", "1\u202F000", "2.000", "1,5E-3"}), "n[1234.5|1000|2000|0.0015]");
  EXPECT_EQ(cells({"\u22124", "(4)", "4-", "４", "-inf"}), "n[-4|-4|-4|4|-inf]");
  EXPECT_EQ(cells({"7,3 %", "100%", "0"}), "n[0.073|1|0]");
  EXPECT_EQ(cells({"$1,200.50", "-$3", "($4)", "$ -5", "6"}), "n[1200.5|-3|-4|-5|6]");
  EXPECT_EQ(cells({"1", "", "NA", "n/a", "NaN", "None", "-", "?", "#DIV/0!"}), "n[1||||||||]");
  EXPECT_EQ(cells({"1", "-999.0", "none given"}, {.missing = {"-999", "none given"}}), "n[1||]");
  EXPECT_EQ(cells({"01234", "98765"}), "x[01234|98765]");
  EXPECT_EQ(cells({"01234"}, {.number_columns = {"V"}}), "n[1234]");
  EXPECT_EQ(cells({"9007199254740993"}), "x[9007199254740993]");
  EXPECT_THAT(cells({"12", "15%"}), Mentions("line 3, column 1", "another unit"));
  EXPECT_THAT(cells({"$12", "15 €"}), Mentions("line 3, column 1", "another unit"));
}

TEST(ReadCsv, SettlesTheDecimalMarkOrAsks) {
  EXPECT_THAT(cells({"5", "1.234"}),
              Mentions("table.csv\", line 3, column 1", "1.234 or 1234", "decimal_mark"));
  EXPECT_THAT(reading("a,b\n\"1,234\",2\n"), Mentions("line 2, column 1", "1234 or 1.234"));
  EXPECT_EQ(cells({"1.234"}, {.decimal_mark = ","}), "n[1234]");
  EXPECT_EQ(cells({"1,234"}, {.decimal_mark = ","}), "n[1.234]");
  EXPECT_EQ(reading("a,b\n1.234,2\n"), "a:n[1.234] b:n[2]");
  EXPECT_EQ(reading("a;b\n1.234;2,5\n"), "a:n[1234] b:n[2.5]");
  EXPECT_EQ(reading("a,b\n\"1,234\",2.5\n"), "a:n[1234] b:n[2.5]");
  EXPECT_EQ(reading("a,b\n\"1,230\",2\n800,3\n"), "a:n[1230|800] b:n[2|3]");
  EXPECT_THAT(cells({"1.5", "2,5"}), Mentions("line 3", "on line 2", "decimal_mark"));
  EXPECT_THAT(cells({"1.5"}, {.decimal_mark = ","}), Mentions("line 2", "does not fit"));
}

TEST(ReadCsv, ReadsDatesAndTimes) {
  for (const std::string& cell :
       {"2024-01-31"s, "2024/1/31"s, "31/01/2024"s, "1/31/24"s, "31.01.2024"s, "31 Jan 2024"s,
        "31-Jan-24"s, "Wednesday, January 31st, 2024"s, "2024-01-31T01:00:00+01:00"s,
        "1/31/2024 12:00 AM"s}) {
    EXPECT_EQ(cells({cell}), "d[2024-01-31]") << cell;
  }
  EXPECT_EQ(cells({"2024-02-29T10:30:15.25Z", "1969-12-31 23:00", "2024-03"}),
            "d[2024-02-29 10:30:15.25|1969-12-31 23:00:00|2024-03-01]");
  EXPECT_EQ(table_of("d\n1970-01-02\n")["d"].values().item<double>(), 86400);
  EXPECT_EQ(cells({"9:05 pm", "00:00:01"}), "t[21:05:00|00:00:01]");
  EXPECT_EQ(cells({"20240131"}, {.date_columns = {"v"}}), "d[2024-01-31]");
  EXPECT_EQ(cells({"1.2.10", "1.3.11"}), "x[1.2.10|1.3.11]");
  EXPECT_THAT(cells({"2024-02-28", "2024-02-30"}), Mentions("line 3", "not a date"));
}

TEST(ReadCsv, SettlesTheDateOrderOrAsks) {
  EXPECT_THAT(cells({"01/01/2024", "01/02/2024"}),
              Mentions("line 3, column 1", "2024-02-01 or 2024-01-02", "date_order"));
  EXPECT_EQ(cells({"01/02/2024"}, {.date_order = "mdy"}), "d[2024-01-02]");
  EXPECT_EQ(cells({"01/02/2024", "13/02/2024"}), "d[2024-02-01|2024-02-13]");
  EXPECT_EQ(cells({"01.02.2024"}), "d[2024-02-01]");
  EXPECT_EQ(reading("a,b\n1/2/2024,1/20/2024\n"), "a:d[2024-01-02] b:d[2024-01-20]");
  EXPECT_THAT(cells({"13/01/2024", "01/13/2024"}), Mentions("line 3", "on line 2"));
  EXPECT_THAT(cells({"24-01-31"}), Mentions("date_order", "ymd"));
  EXPECT_THAT(cells({"98/01/31"}), Mentions("date_order", "ymd"));
  EXPECT_EQ(cells({"98/01/31"}, {.date_order = "ymd"}), "d[1998-01-31]");
}

TEST(ReadCsv, TellsTextFromAStrayWord) {
  EXPECT_THAT(cells({"1", "2", "about 3", "4"}),
              Mentions("line 4, column 1 (\"v\")", "\"about 3\"", "text_columns"));
  EXPECT_THAT(cells({"cm", "2", "3"}), Mentions("line 2", "units", "skip_lines"));
  EXPECT_EQ(cells({"cm", "2", "3"}, {.skip_lines = {2}}), "n[2|3]");
  EXPECT_EQ(cells({"1", "two"}, {.text_columns = {"v"}}), "x[1|two]");
  EXPECT_EQ(cells({"0", "1", "3+", "1", "3+", "0", "3+"}), "x[0|1|3+|1|3+|0|3+]");
  EXPECT_EQ(cells({"11", "A 1", "12", "B 2", "13", "C 3", "14", "D 4", "15"}).front(), 'x');
  EXPECT_EQ(cells({"None", "Some", "NA", "-"}), "x[None|Some||-]");
  EXPECT_EQ(cells({"TRUE", "false", "True", ""}), "b[TRUE|false|TRUE|]");
}

TEST(ReadCsv, UnifiesSpellingsAndSaysSo) {
  const support::Messages messages;
  const CsvFile file("city\nPARIS\nParis\nParis\nparis.\nÉvry\névry\nAa\naa\nNA\n");
  EXPECT_EQ(shown(fulgur::read_csv(file.path())),
            "city:x[Paris|Paris|Paris|Paris|Évry|Évry|Aa|aa|]");
  EXPECT_THAT(messages.warnings(), Mentions("line 2", "\"PARIS\" is read as \"Paris\""));
  EXPECT_EQ(fulgur::read_csv(file.path(), {.exact_text = true})["CITY "].categories().size(), 8);
}

TEST(ReadCsv, RefusesFootersUntilTold) {
  const std::string rows = "k,a,b\nx,1,5\ny,2,6\nz,4,7\n";
  for (const std::string& footer :
       {"Total,7,18\n"s, ",7,18\n"s, "Source: us,,\n"s, "Source: us\n"s}) {
    EXPECT_THAT(reading(rows + footer), Mentions("line 5", "footer_rows to 1")) << footer;
    EXPECT_EQ(reading(rows + footer, {.footer_rows = 1}), reading(rows));
  }
  EXPECT_EQ(table_of(rows + "Total,7,18\n", {.footer_rows = 0}).num_rows(), 4);
  EXPECT_EQ(table_of("k,a\nAverage,1\nGood,2\nAverage,4\n").num_rows(), 3);
}

TEST(ReadCsv, RefusesDoubtfulRowsAndHeadersUntilTold) {
  EXPECT_THAT(reading("a,b\n\"x\ny\",2\n3,4,5\n6,7\n"),
              Mentions("line 4, column 3", "3 cells", "in quotes"));
  EXPECT_THAT(reading("a,b\n1,2\n3\n4,5\n"), Mentions("line 3, column 2", "fill_short_rows"));
  EXPECT_EQ(reading("a,b\n1,2\n3\n", {.fill_short_rows = true}), "a:n[1|3] b:n[2|]");
  EXPECT_THAT(reading("a,b\n1,\"x\n2,\"y\"\n3,z\n"), Mentions("line 2, column 2", "quote"));
  EXPECT_THAT(reading("a,b,a\n1,2,3\n"), Mentions("line 1, column 3", "rename_duplicates"));
  EXPECT_EQ(reading("a,a_2,a\n1,2,3\n", {.rename_duplicates = true}), "a:n[1] a_2:n[2] a_3:n[3]");
  EXPECT_THAT(reading("5.1,cat\n4.9,dog\n"), Mentions("line 1, column 1", "header_line to 0"));
  EXPECT_THAT(reading("a,x\nb,x\na,y\n"), Mentions("header_line to 0"));
  EXPECT_EQ(reading("5.1,cat\n4.9,dog\n", {.header_line = 0}),
            "column_1:n[5.1|4.9] column_2:x[cat|dog]");
  EXPECT_EQ(reading("x,y\nk,2020\nz,1\n", {.header_line = 2}), "k:x[z] 2020:n[1]");
  EXPECT_THAT(reading("a,b\n1,5,2,5\n3,5,4,5\n"), Mentions("line 2", "4 cells", "in quotes"));
  EXPECT_THAT(reading("a b\n1 2\n"), Mentions("line 2", "\"space\""));
  EXPECT_THAT(reading("\"a,b\"\n\"1,x\"\n"), Mentions("line 2", "quotes around each row"));
  EXPECT_THAT(reading("a,b;c\nx,y;z\n"), Mentions("set delimiter"));
}

TEST(ReadCsv, NamesWhatIsNoTableAndWhatIsNoOption) {
  EXPECT_THAT(reading(""), Mentions("table.csv", "empty"));
  EXPECT_THAT(reading("a,b\n"), Mentions("no rows"));
  EXPECT_THAT(reading("PK\x03\x04rest"), Mentions("xlsx", "as CSV"));
  EXPECT_THAT(reading("[{\"a\": 1}]"), Mentions("JSON"));
  const support::TempDir folder;
  EXPECT_THAT(support::error_of([&] { fulgur::read_csv(folder.path() / "no.csv"); }),
              Mentions("no.csv", "No such file"));
  EXPECT_THAT(support::error_of([&] { fulgur::read_csv(folder.path()); }), Mentions("directory"));
  EXPECT_THAT(reading("a\n1\n", {.date_order = "day"}), Mentions("date_order", "dmy"));
  EXPECT_THAT(reading("a\n1\n", {.delimiter = "::"}), Mentions("delimiter"));
  EXPECT_THAT(reading("a\n1\n", {.encoding = "klingon"}), Mentions("unknown"));
  EXPECT_THAT(reading("a\n1\n", {.skip_columns = {"b"}}),
              Mentions("skip_columns", "\"b\"", "are: a"));
}

}  // namespace
}  // namespace csv_test
