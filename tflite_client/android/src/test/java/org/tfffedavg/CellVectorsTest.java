package org.tfffedavg;

import static org.junit.Assert.assertArrayEquals;
import static org.junit.Assert.assertEquals;

import java.time.Instant;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.json.JSONObject;
import org.junit.Test;

/** The vectors that test_cell_vectors.py holds the Python client to. Null is a refusal. */
public class CellVectorsTest {
  private static List<JSONObject> cases(String kind) throws Exception {
    return VectorsTest.cases("/cells.json", kind);
  }

  private static List<TableOptions.Row> rows(JSONObject c) throws Exception {
    TableOptions options = new TableOptions(c);
    DecimalMark mark = options.newDecimalMark();
    List<TableOptions.Row> rows = new ArrayList<>();
    for (String cell : Json.texts(c, "cells")) {
      rows.add(options.new Row(Example.ofRow(Collections.singletonMap("x", cell)), mark));
    }
    return rows;
  }

  @Test
  public void numbers() throws Exception {
    for (JSONObject c : cases("numbers")) {
      List<TableOptions.Row> rows = rows(c);
      double[] values = new double[rows.size()];
      try {
        for (TableOptions.Row row : rows) {
          row.noteDecimalMark("x");
        }
        for (int i = 0; i < values.length; i++) {
          values[i] = rows.get(i).number("x");
        }
      } catch (FedAvgException e) {
        values = null;
      }
      assertArrayEquals(c.toString(), Json.numbers(c, "values"), values, 0);
    }
  }

  @Test
  public void dates() throws Exception {
    for (JSONObject c : cases("dates")) {
      List<Instant> found = new ArrayList<>();
      try {
        String order = null;
        List<Double> days = new ArrayList<>();
        for (TableOptions.Row row : rows(c)) {
          order = row.dateOrder("x", order);
        }
        for (TableOptions.Row row : rows(c)) {
          days.add(row.days("x", order, Double.NaN));
        }
        for (TableOptions.Row row : rows(c)) {
          long millis = Math.round(row.days("x", order, new Moments(days).mean) * 86_400_000);
          found.add(Instant.parse("2000-01-01T00:00:00Z").plusMillis(millis));
        }
      } catch (FedAvgException e) {
        found.clear();
      }
      List<Instant> expected = new ArrayList<>();
      for (String moment : Json.texts(c, "utc")) {
        expected.add(Instant.parse(moment + "Z"));
      }
      assertEquals(c.toString(), expected, found);
    }
  }

  @Test
  public void kinds() throws Exception {
    for (JSONObject c : cases("kinds")) {
      List<String> cells = Json.texts(c, "cells");
      assertEquals(c.toString(), c.getString("kind"), ColumnKinds.of(c.getString("name"), cells, cells));
    }
  }

  @Test
  public void codes() throws Exception {
    for (JSONObject c : cases("codes")) {
      List<Double> values = new ArrayList<>();
      double[] range = Json.numbers(c, "range");
      for (double value = range[0]; value < range[1]; value += range[2]) {
        values.add(value);
      }
      for (double value : Json.numbers(c, "values")) {
        values.add(value);
      }
      double[] known = c.has("known") ? Json.numbers(c, "known") : new double[] {Double.NaN, Double.NaN};
      List<Double> found = new MissingCodes(known[0], known[1]).among(values);
      assertArrayEquals(c.toString(), Json.numbers(c, "codes"), found.stream().mapToDouble(v -> v).toArray(), 0);
    }
  }

  @Test
  public void names() throws Exception {
    for (JSONObject c : cases("names")) {
      Map<String, Object> cells = new LinkedHashMap<>();
      Map<String, String> known = new HashMap<>();
      Json.texts(c, "names").forEach(name -> cells.put(name, 0));
      Json.texts(c, "known").forEach(name -> known.put(Cells.headerKey(name), name));
      assertEquals(Json.texts(c, "respelled"), new ArrayList<>(Cells.respelled(cells, known).keySet()));
    }
  }
}
