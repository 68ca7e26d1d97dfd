# Vega-Lite. `attack`, `defense`, `setting` and `seed` are the reader's choice, by position.
# A chart is drawn only if some row has the field that it `needs`.
# Colours are Okabe and Ito's, or run from light to dark, and none carries a meaning alone.

config:
  font: Helvetica, Arial, Liberation Sans, sans-serif
  view: {stroke: null}
  axis: {labelFontSize: 12, titleFontSize: 12, titleFontWeight: normal, labelLimit: 150, gridColor: "#eee"}
  axisBand: {domain: false, ticks: false, labelPadding: 5}
  legend: {orient: bottom, labelFontSize: 12, titleFontSize: 12, titleFontWeight: normal, gradientThickness: 10}
  header: {labelFontSize: 12, title: null, labelLimit: 200}
  text: {fontSize: 11}
  title: {anchor: start, fontSize: 11, fontWeight: normal, offset: 14}

shared:
  - &ink {expr: "isValid(datum.shade) && luminance(scale('color', datum.shade)) < 0.25 ? 'white' : 'black'"}
  - &round {field: round, type: quantitative, title: Round, scale: {nice: false, zero: false}, axis: {tickMinStep: 1, format: d, grid: false}}
  - &condition
    field: condition
    title: null
    legend: {columns: 2, symbolType: stroke, symbolOpacity: 1, symbolSize: 400, symbolStrokeWidth: 2.5}
    scale:
      domain: [Clean, Attacked, Defended, Both]
      range: ["#000000", "#D55E00", "#56B4E9", "#0072B2"]
  - &dashes
    field: condition
    title: null
    scale:
      domain: [Clean, Attacked, Defended, Both]
      range: [[5, 4], [1, 0], [2, 2], [1, 0]]
  - &window
    transform:
      - filter: isValid(datum.first)
      - flatten: [first, last]
      - {calculate: "max(1, datum.first - 0.2)", as: round}
      - {calculate: datum.last, as: until}
    mark: {type: rect, color: "#E69F00", y: -9, y2: -3}
    encoding: {x: *round, x2: {field: until}}
  - &band
    mark: {type: area, opacity: 0.11}
    encoding:
      y: {field: low, type: quantitative}
      y2: {field: high}
  - &bounds
    - {calculate: "max(0, datum.mean - datum.margin)", as: low}
    - {calculate: "min(1, datum.mean + datum.margin)", as: high}
  - &worst {field: score, type: quantitative, title: Worst-case score, scale: {zero: false}}

charts:
  heat_map:
    usermeta: {needs: score}
    width: {step: 43}
    height: {step: 24}
    transform:
      - flatten: [attack, a, score, interval, status]
      - {calculate: datum.score, as: shade}
      - {calculate: "datum.defense + ' under ' + datum.attack + ': ' + datum.interval", as: words}
      - as: label
        calculate: >-
          isValid(datum.score) ? format(datum.score, '.2f') + (datum.status == 'diverged' ? ' !' : '')
          : datum.status == 'failed' ? 'failed' : 'n/a'
    encoding:
      x: {field: attack, type: nominal, sort: null, title: Attack, axis: {orient: top, labelAngle: -40, labelAlign: left}}
      y: {field: defense, type: nominal, sort: null, title: null}
      description: {field: words}
      tooltip: [{field: attack}, {field: defense}, {field: interval, title: score}, {field: status}]
    layer:
      - mark: {type: rect, stroke: white, cursor: pointer}
        encoding:
          color: {field: score, type: quantitative, title: Score, scale: {scheme: viridis}, legend: {gradientLength: 110, format: .2f}}
      - mark: {type: text, color: *ink, cursor: pointer}
        encoding: {text: {field: label}}
      - transform: [{filter: clickable && datum.a == attack && datum.d == defense}]
        mark: {type: rect, filled: false, stroke: "#D55E00", strokeWidth: 3}

  pareto:
    usermeta: {needs: score}
    width: 440
    height: 260
    transform:
      - {calculate: "isValid(datum._low) ? max(0, datum._low) : datum.score", as: low}
      - {calculate: "isValid(datum._high) ? min(1, datum._high) : datum.score", as: high}
      - {calculate: "datum.front ? 'On the Pareto front' : 'Off the front'", as: place}
    encoding:
      x: {field: megabytes, type: quantitative, title: "Upload in a run, MB", scale: {type: log, nice: false}, axis: {format: "~g", grid: false, labelOverlap: true, labelSeparation: 12}}
    layer:
      - description: Room on both sides, even if all upload the same
        transform:
          - {calculate: "[datum.megabytes / 3, datum.megabytes * 2.5]", as: edges}
          - flatten: [edges]
        mark: {type: rule, opacity: 0, aria: false}
        encoding: {x: {field: edges}}
      - mark: {type: rule, color: "#bbb"}
        encoding: {y: {<<: *worst, field: low}, y2: {field: high}}
      - transform: [{filter: datum.front}]
        mark: {type: line, interpolate: step-after, color: "#0072B2"}
        encoding: {y: *worst}
      - mark: {type: point, filled: true, size: 80, opacity: 1}
        encoding:
          y: *worst
          color: {field: place, title: null, scale: {domain: [On the Pareto front, Off the front], range: ["#0072B2", "#888"]}}
          shape: {field: place, title: null, scale: {domain: [On the Pareto front, Off the front], range: [diamond, circle]}}
          order: {field: front}
          tooltip: [{field: defense}, {field: score, title: worst case}, {field: upload}]
      - transform:
          - filter: datum.front
          - {window: [{op: row_number, as: twin}], groupby: [score, upload]}
          - filter: datum.twin == 1
        mark: {type: text, align: right, dx: -7, dy: -9, limit: 110}
        encoding: {y: *worst, text: {field: defense}}
      - transform: [{filter: "!datum.front && (datum.d == 0 || datum.d == defense)"}]
        mark: {type: text, align: {expr: "datum.d ? 'left' : 'right'"}, dx: {expr: "datum.d ? 8 : -8"}, limit: 110}
        encoding: {y: *worst, text: {field: defense}}

  curves:
    usermeta: {needs: f1}
    width: 440
    height: 260
    layer:
      - *window
      - transform:
          - filter: isValid(datum.f1)
          - {flatten: [round, f1, f1_margin], as: [round, mean, margin]}
        encoding: {x: *round, color: *condition}
        layer:
          - {<<: *band, transform: *bounds}
          - mark: {type: line, tooltip: true, strokeCap: round}
            encoding:
              y: {field: mean, type: quantitative, title: Macro-F1}
              strokeDash: *dashes

  success:
    usermeta: {needs: success}
    width: 440
    height: 260
    layer:
      - *window
      - transform:
          - filter: isValid(datum.success)
          - {flatten: [round, success, success_margin], as: [round, mean, margin]}
        encoding:
          x: *round
          color: {<<: *condition, scale: {domain: [Attacked, Both], range: ["#D55E00", "#0072B2"]}}
        layer:
          - {<<: *band, transform: *bounds}
          - mark: {type: line, tooltip: true, strokeCap: round}
            encoding:
              y: {field: mean, type: quantitative, title: Attack success, axis: {format: "%"}, scale: {domain: [0, 1]}}

  recall:
    usermeta: {needs: recall}
    width: {step: 62}
    height: {step: 22}
    transform:
      - flatten: [class, recall, fate]
      - {calculate: datum.recall, as: shade}
      - {calculate: "format(datum.recall, '.0%') + (datum.fate ? ' ' + datum.fate : '')", as: label}
    encoding:
      x: {field: condition, type: nominal, sort: [Clean, Attacked, Defended, Both], title: null, axis: {orient: top, labelAngle: 0}}
      y: {field: class, type: nominal, sort: null, title: null, axis: {labelLimit: 110}}
      tooltip: [{field: class}, {field: condition}, {field: recall, format: .1%}]
    layer:
      - mark: {type: rect, stroke: white}
        encoding:
          color: {field: recall, type: quantitative, legend: null, scale: {domain: [0, 1], range: ["#ffffff", "#08519c"], interpolate: lab}}
      - transform: [{filter: "datum.fate == 'died'"}]
        mark: {type: rect, fill: "#ffe2cf", stroke: "#D55E00", strokeWidth: 2}
      - mark: {type: text, color: *ink}
        encoding: {text: {field: label}}

  confusion:
    usermeta: {needs: percent}
    transform:
      - {calculate: "sequence(length(datum.classes) * length(datum.classes))", as: at}
      - flatten: [at]
      - {calculate: "datum.classes[floor(datum.at / length(datum.classes))]", as: class}
      - {calculate: "datum.classes[datum.at % length(datum.classes)]", as: predicted}
      - {calculate: "datum.percent[indexof(datum.cell, datum.at)] || 0", as: shade}
    facet: {field: defense, sort: {field: d, op: min}}
    columns: 2
    spec:
      width: {step: 24}
      height: {step: 22}
      encoding:
        x: {field: predicted, type: nominal, sort: null, title: Predicted, axis: {labelAngle: -50, labelLimit: 110}}
        y: {field: class, type: nominal, sort: null, title: True class, axis: {labelLimit: 110}}
        tooltip: [{field: class}, {field: predicted}, {field: shade, title: percent}]
      layer:
        - mark: {type: rect, stroke: "#eee"}
          encoding:
            color: {field: shade, type: quantitative, legend: null, scale: {domain: [0, 100], range: ["#ffffff", "#08519c"], interpolate: lab}}
        - mark: {type: text, color: *ink, text: {expr: "datum.shade || ''"}}

  kept:
    usermeta: {needs: fates}
    width: 700
    height: {step: 16}
    transform:
      - flatten: [client, fates]
      - {calculate: "sequence(1, length(datum.fates) + 1)", as: round}
      - flatten: [round]
      - {calculate: "substring(datum.fates, datum.round - 1, datum.round)", as: code}
      - {calculate: "datum.code == 'k' ? 'Kept' : datum.code == 't' ? 'Turned away' : 'Not heard'", as: fate}
    mark: {type: rect, height: {band: 0.88}}
    encoding:
      x: {field: round, type: ordinal, title: Round, axis: {labelAngle: 0, labelOverlap: true, labelSeparation: 12}}
      y: {field: client, type: nominal, sort: null, title: Client}
      color: {field: fate, title: null, legend: {symbolStrokeColor: "#999"}, scale: {domain: [Kept, Turned away, Not heard], range: ["#a9d6f2", "#a63f00", "#ffffff"]}}
      tooltip: [{field: client}, {field: round}, {field: fate}]

  sweep:
    usermeta: {needs: score}
    width: 440
    height: 260
    transform:
      - flatten: [value, score, _low, _high, breaks]
      - {calculate: "isValid(datum._low) ? max(0, datum._low) : datum.score", as: low}
      - {calculate: "isValid(datum._high) ? min(1, datum._high) : datum.score", as: high}
    encoding:
      x: {field: value, type: ordinal, sort: null, scale: {type: point, padding: 0.3}, axis: {labelAngle: 0, labelOverlap: true, labelSeparation: 10, title: {expr: "data('rows')[0].key"}}}
    layer:
      - transform: [{filter: datum.d != 0 && datum.d != defense}]
        mark: {type: line, color: "#ccc", strokeWidth: 1}
        encoding:
          y: {field: score, type: quantitative, title: Score}
          detail: {field: d}
          tooltip: [{field: defense}]
      - transform: [{filter: datum.d == 0 || datum.d == defense}]
        encoding:
          color: {field: defense, title: null, sort: null, scale: {range: ["#D55E00", "#0072B2"]}, legend: {symbolOpacity: 1}}
        layer:
          - mark: {type: area, opacity: 0.11}
            encoding: {y: {field: low, type: quantitative}, y2: {field: high}}
          - mark: {type: line, point: true}
            encoding: {y: {field: score, type: quantitative}, tooltip: [{field: defense}, {field: score}]}
          - transform: [{filter: datum.breaks}]
            encoding: {y: {field: score, type: quantitative}}
            layer:
              - mark: {type: point, size: 220, strokeWidth: 2, opacity: 1}
              - mark: {type: text, text: breaks, align: left, dx: 8, dy: {expr: "datum.d ? -13 : 15"}, fontWeight: bold}

  partition:
    usermeta: {needs: rows}
    width: {step: 40}
    height: {step: 22}
    transform:
      - flatten: [client, class, rows]
      - {calculate: datum.rows, as: shade}
      - {joinaggregate: [{op: sum, field: rows, as: total}], groupby: [class]}
    encoding:
      x: {field: client, type: ordinal, title: Client, axis: {orient: top, labelAngle: 0}}
      y: {field: class, type: nominal, sort: {field: total, op: max, order: descending}, title: null, axis: {labelLimit: 110}}
      tooltip: [{field: client}, {field: class}, {field: rows}]
    layer:
      - mark: {type: rect, stroke: white}
        encoding:
          color: {field: rows, type: quantitative, legend: null, scale: {type: sqrt, domainMin: 0, range: ["#f3f8fd", "#08519c"], interpolate: lab}}
      - mark: {type: text, color: *ink, text: {expr: "datum.rows < 10000 ? datum.rows : format(datum.rows, '.2~s')"}}

  projection:
    usermeta: {needs: origin}
    transform: [{flatten: [origin, class, x, y]}]
    facet: {field: class}
    columns: 4
    spec:
      width: 130
      height: 120
      mark: {type: point, size: 22, strokeWidth: 1.2, opacity: 0.7}
      encoding:
        x: {field: x, type: quantitative, title: PC 1, axis: {tickCount: 3}}
        y: {field: y, type: quantitative, title: PC 2, axis: {tickCount: 3}}
        color: {field: origin, title: null, scale: {domain: [real, generated], range: ["#0072B2", "#E69F00"]}}
        shape: {field: origin, title: null, scale: {domain: [real, generated], range: [circle, triangle-up]}}

  divergence:
    usermeta: {needs: before}
    transform:
      - flatten: [client, before, after]
      - {fold: [before, after], as: [time, nats]}
    facet: {field: of}
    columns: 2
    resolve: {scale: {x: independent}}
    spec:
      width: 240
      height: {step: 9}
      mark: {type: bar, tooltip: true}
      encoding:
        x: {field: nats, type: quantitative, title: "KL divergence, nats", axis: {tickCount: 4}}
        y: {field: client, type: ordinal, title: Client}
        yOffset: {field: time, sort: [before, after]}
        color: {field: time, title: null, scale: {domain: [before, after], range: ["#bbb", "#0072B2"]}}
